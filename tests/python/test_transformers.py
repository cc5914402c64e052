"""The docs' recording and plans on Transformers' own models, made tiny from their configs."""

import copy
import functools
import json
import subprocess
import sys

import fp4lab
import pytest
from doc_pages import examples_of
from workspace import ROOT

torch = pytest.importorskip("torch", reason="PyTorch is missing; run scripts/test --all")
transformers = pytest.importorskip("transformers")
ft = pytest.importorskip("fp4lab.torch", exc_type=ModuleNotFoundError)

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 64}
MLP = {"intermediate_size": 48, "num_key_value_heads": 1}
EXPERTS = MLP | {"num_local_experts": 4, "num_experts_per_tok": 2}
MODELS = {
    "gpt2": {"n_positions": 32, "bos_token_id": 0, "eos_token_id": 0},
    "llama": MLP,
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "max_position_embeddings": 32},
    "falcon": {},
    "gpt_neox": {"intermediate_size": 48},
    "phi3": MLP | {"pad_token_id": 0, "eos_token_id": 0},
    "mixtral": EXPERTS,
    "gpt_oss": EXPERTS | {"head_dim": 16},
    "qwen3_moe": MLP | {"moe_intermediate_size": 16, "num_experts": 4, "num_experts_per_tok": 2},
}
BATCH = torch.randint(64, (2, 32), generator=torch.Generator().manual_seed(0))


def tiny(model_type, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SMALL, **MODELS[model_type])
    return transformers.AutoModelForCausalLM.from_config(config, **options).eval()


def plan_of(*words):
    line = ["fp4lab", "plan", *words, "--json", "-"]
    return json.loads(subprocess.run(line, capture_output=True, check=True).stdout)


def quantized(model):
    """The names of the layers whose outputs are not x times w, as a recording names them."""
    outputs = {}

    def add(_self, name, x, w, y):
        outputs[name] = x, w, y.clone()  # Falcon adds to it in place
        return y

    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(ft._record._Recorder, "add", add)
        with pytest.warns(UserWarning, match="not written"), ft.record(model, "unused"):
            model(BATCH)
    # A new model's biases are 0.
    return {
        name for name, (x, w, y) in outputs.items() if not torch.allclose(y, x @ w.T, atol=1e-5)
    }


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "mixtral"])
def test_the_docs_lead_from_a_recording_to_a_plan(model_type, workspace):
    names = {"model": tiny(model_type), "batch": BATCH}
    (workspace / "run.safetensors").unlink()
    for page in ("study-error.md", "choose-a-format.md"):
        for language, code, _, _ in examples_of(ROOT / "docs" / page):
            if language == "python":
                exec(code, names)
            elif "run.safetensors" in code:
                subprocess.run(["bash", "-ec", code], check=True)
    plan = names["plan"]
    assert plan["recipe"] == "all=nvfp4"
    assert plan["keep_in_bf16"]
    assert quantized(names["model"]) == {r["layer"] for r in plan["results"] if not r["kept"]}
    assert (workspace / "layers.html").exists()


@pytest.mark.parametrize("model_type", MODELS)
def test_plans_go_into_convert(model_type, workspace):
    model = tiny(model_type)
    model.config.save_pretrained("tiny")
    with ft.record(model, "step.safetensors"):
        model(BATCH, labels=BATCH).loss.backward()
    recorded = plan_of("step.safetensors", "--budget", "60%")
    layers = {result["layer"] for result in recorded["results"]}
    ft.convert(model, exclude=recorded["keep_in_bf16"])
    assert quantized(model) == layers - set(recorded["keep_in_bf16"]) != layers
    assert recorded["weight_bytes"]["bf16"] == 2 * model.num_parameters()

    sized = plan_of("tiny", "--budget", "50%")
    first_block = {name for name in layers if ".0." in name}
    assert quantized(ft.convert(model, exclude=sized["keep_in_bf16"])) == first_block
    assert quantized(ft.convert(model, sized)) == first_block
    # A config does not count biases.
    unbiased = sum(p.numel() for name, p in model.named_parameters() if "bias" not in name)
    assert sized["weight_bytes"]["bf16"] == pytest.approx(2 * unbiased, rel=0.005)


def test_a_plan_gives_each_layer_its_recipe(workspace):
    model = tiny("gpt2")
    model.config.save_pretrained("tiny")
    block = ft.convert(model, plan_of("tiny", "--mlp-only", "--budget", "0")).transformer.h[1]
    assert (block.attn.c_attn.recipe, block.mlp.c_proj.recipe) == ("fp8", "te_nvfp4")


WAYS = ("eager", "grouped_mm", "batched_mm")


@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe", "gpt_oss"])
def test_every_way_to_run_experts_gives_the_same_bits(model_type, monkeypatch):
    # The order of an expert's rows decides their random bits, and grouped_mm leaves it to a sort.
    monkeypatch.setattr(torch, "sort", functools.partial(torch.sort, stable=True))
    x, dy = torch.randn(2, 40, 32, generator=torch.Generator().manual_seed(0))
    choices, found = torch.arange(40)[:, None] % 3, []  # The last expert has no token.
    for way in WAYS:
        model = ft.convert(tiny(model_type, experts_implementation=way))
        experts = model.model.layers[0].mlp.experts
        y = experts(x.requires_grad_(), choices, torch.ones(40, 1))
        found.append([y, *torch.autograd.grad(y, [x, experts.gate_up_proj, experts.down_proj], dy)])
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe", "gpt_oss"])
@pytest.mark.parametrize("way", WAYS)
def test_experts_go_from_a_recording_to_a_plan(model_type, way, tmp_path):
    model, path = tiny(model_type, experts_implementation=way), tmp_path / "r"
    with ft.record(model, path):
        model(BATCH, labels=BATCH).loss.backward()
    name, tensors = "model.layers.1.mlp.experts.down_proj", fp4lab.load(path)
    for g, gradient in enumerate(model.get_parameter(name).grad):
        dy, x = (torch.tensor(tensors[f"{name}[{g}].{part}"]) for part in ("dy", "x"))
        torch.testing.assert_close(x.T @ dy if model_type == "gpt_oss" else dy.T @ x, gradient)
    rows = {r["layer"]: r["recorded_rows"] for r in fp4lab.layer(path, ["te_nvfp4"])["results"]}
    assert sum(rows[f"{name}[{g}]"] for g in range(4)) == 2 * BATCH.numel()
    plan = fp4lab.plan(path, budget=0.5)
    assert plan["keep_in_bf16"]
    assert quantized(ft.convert(model, plan)) == rows.keys() - set(plan["keep_in_bf16"])


@pytest.mark.parametrize(
    ("way", "dtype"), [("grouped_mm", "bfloat16"), ("grouped_mm", "float32"), ("eager", "float32")]
)
def test_a_mixture_of_experts_compiles(way, dtype):
    """But for the loop over those experts that have tokens, which runs outside the graph."""
    model = ft.convert(tiny("mixtral", experts_implementation=way, dtype=dtype)).model.layers[0].mlp
    twin, x = copy.deepcopy(model), torch.randn(2, 16, 32).to(getattr(torch, dtype))
    torch.compiler.reset()
    twin.compile(backend="aot_eager", fullgraph=way != "eager")
    found = [torch.autograd.grad(each(x).sum(), list(each.parameters())) for each in (model, twin)]
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_the_trainer_resumes_with_the_same_random_bits(tmp_path):
    pytest.importorskip("accelerate")
    rows = [{"input_ids": row, "labels": row} for row in BATCH.view(4, 16)]

    def train(**options):
        model = ft.convert(tiny("llama"))
        settings = {"max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 1}
        arguments = transformers.TrainingArguments(
            tmp_path, gradient_accumulation_steps=2, use_cpu=True, disable_tqdm=True, **settings
        )
        transformers.Trainer(model, arguments, train_dataset=rows).train(**options)
        assert model.model.layers[0].self_attn.q_proj.step == 8
        return model.state_dict()

    whole = train()
    resumed = train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_the_trainer_is_followed_only_once_it_is_imported():
    pytest.importorskip("accelerate")
    program = """
import sys, torch, transformers, fp4lab.torch
fp4lab.torch.convert(torch.nn.Sequential(torch.nn.Linear(16, 16)), include="0")
assert "transformers.trainer" not in sys.modules
from transformers import Trainer
assert sys.modules["transformers.trainer"].DEFAULT_CALLBACKS[-1].__name__ == "Fp4labSteps"
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_weights_come_from_gpt2s_checkpoint_along_their_own_axis(workspace, command):
    model = tiny("gpt2")
    model.save_pretrained("tiny")
    for name, weights in (("whole", True), ("light", False)):
        with ft.record(model, name, weights=weights), torch.no_grad():
            model(BATCH)
    assert "transformer.h.0.mlp.c_fc.w" not in fp4lab.load("light")
    whole, light = (
        [result["y"] for result in command("layer", *words, "-s", "nvfp4")]
        for words in (["whole"], ["light", "--x", "{layer}.x", "--weights", "tiny"])
    )
    assert whole == light
    assert plan_of("tiny/model.safetensors")["weight_bytes"] == plan_of("tiny")["weight_bytes"]
    sized = plan_of("whole")["weight_bytes"]
    assert plan_of("light", "--x", "{layer}.x", "--weights", "tiny")["weight_bytes"] == sized


def test_an_output_may_be_changed_in_place():
    model = ft.convert(tiny("falcon"))
    model(BATCH, labels=BATCH).loss.backward()
    assert model.transformer.h[0].mlp.dense_4h_to_h.weight.grad.any()
