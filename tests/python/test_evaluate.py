"""`fp4lab.torch.evaluate` against a plain loop with `fake_quantize` and PyTorch's own KL."""

import contextlib
import copy
import json
import math
import subprocess
import sys

import fp4lab
import numpy as np
import pytest
from tiny_models import save_text, save_tiny, tiny, torch, transformers

ft = pytest.importorskip("fp4lab.torch", exc_type=ModuleNotFoundError)
from fp4lab.torch._evaluation import loading, operands, text  # noqa: E402

IDS = torch.randint(9, 64, (6, 24), generator=torch.Generator().manual_seed(0))
FIGURES = ("kl", "kl_se", "kl_p99", "top1_agreement", "perplexity", "tokens")


def linear_layers(model):
    kinds = torch.nn.Linear, transformers.pytorch_utils.Conv1D
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, kinds) and not name.startswith(("lm_head", "cls"))
    }


@torch.no_grad()
def plainly(model, weights=None, inputs=None, only=None):
    """A quantized copy. `inputs` may be a function of the layer's name."""
    model = copy.deepcopy(model)
    for name, layer in linear_layers(model).items():
        if only is not None and name not in only:
            continue
        w = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T
        if weights:
            w.copy_(fp4lab.fake_quantize(w, weights))
        if scheme := inputs(name) if callable(inputs) else inputs:
            layer.register_forward_pre_hook(lambda _, x, s=scheme: fp4lab.fake_quantize(x[0], s))
    for name, stack in model.named_parameters():
        for w in stack if weights and stack.ndim == 3 and "experts" in name else ():
            w = w.T if model.config.model_type == "gpt_oss" else w
            w.copy_(fp4lab.fake_quantize(w, weights))
    return model


@torch.no_grad()
def expected(model, other, ids=IDS, labels=None):
    def predictions(net):
        named = [{}] * len(ids) if labels is None else [{"labels": row[None]} for row in labels]
        logits = torch.cat(
            [net(row[None], **more).logits for row, more in zip(ids, named, strict=True)]
        )
        return (logits[:, :-1] if labels is None else logits).double().log_softmax(-1)

    targets = ids[:, 1:] if labels is None else labels
    p, q, scored = predictions(model), predictions(other), targets != -100
    kl = torch.nn.functional.kl_div(q, p, log_target=True, reduction="none").sum(-1)
    without = [
        kl[scored & (torch.arange(len(ids)) != out)[:, None]].mean() for out in range(len(ids))
    ]
    return {
        "kl": float(kl[scored].mean()),
        "kl_se": float(np.std(without) * math.sqrt(len(ids) - 1)),
        "kl_p99": float(kl[scored].quantile(0.99)),
        "top1_agreement": float((p.argmax(-1) == q.argmax(-1))[scored].double().mean()),
        "perplexity": float(torch.nn.functional.nll_loss(q[scored], targets[scored]).exp()),
        "tokens": int(scored.sum()),
    }


def figures(report, at=0):
    return {key: report["results"][at][key] for key in FIGURES}


def close(values):
    return pytest.approx(values, rel=1e-3)


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "mixtral", "gpt_oss"])
def test_weights(model_type):
    model = tiny(model_type)
    report = ft.evaluate(model, IDS, ["nvfp4", "mxfp4:rht=32"])
    assert figures(report, 0) == close(expected(model, plainly(model, "nvfp4")))
    assert figures(report, 1) == close(expected(model, plainly(model, "mxfp4:rht=32")))
    assert report["baseline"]["perplexity"] == close(expected(model, model)["perplexity"])


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
@pytest.mark.parametrize(
    ("given", "run"), [("nvfp4", "nvfp4:global=row"), ("fp8", "fp8:block=row"), ("mxfp4", "mxfp4")]
)
def test_tensor_scales_of_activations_are_per_token(model_type, given, run):
    model = tiny(model_type)
    report = ft.evaluate(model, IDS, given, given)
    assert figures(report) == close(expected(model, plainly(model, given, run)))
    assert report["results"][0]["activation_scales"] == (None if given == run else "per token")


def test_or_calibrated_on_other_text():
    model, other, maxima = tiny("llama"), IDS.flip(1)[:1], {}
    watched = copy.deepcopy(model)
    for name, layer in linear_layers(watched).items():
        layer.register_forward_pre_hook(
            lambda _, x, n=name: maxima.update({n: x[0].abs().max().item()})
        )
    watched(other)
    report = ft.evaluate(model, IDS, activations="nvfp4", calibration=other)
    static = plainly(model, None, lambda name: f"nvfp4:amax={maxima[name]}")
    assert figures(report) == close(expected(model, static))
    assert report["results"][0]["activation_scales"] == "calibrated"
    # Without other text, the first sequence is set aside.
    with pytest.warns(UserWarning, match="is not scored"):
        first = ft.evaluate(
            model, [other, IDS], activations="nvfp4", activation_scales="calibrated"
        )
    assert figures(first) == figures(report)


@pytest.mark.parametrize("model_type", ["bert", "t5"])
def test_masked_and_encoder_decoder_models(model_type):
    model = tiny(model_type)
    labels = IDS.masked_fill(IDS % 3 > 0, -100) if model_type == "bert" else IDS.flip(1)[:, :10]
    report = ft.evaluate(model, {"input_ids": IDS, "labels": labels}, "nvfp4", "mxfp8")
    other = plainly(model, "nvfp4", "mxfp8")
    assert figures(report) == close(expected(model, other, IDS, labels.contiguous()))


@pytest.mark.parametrize(
    ("model_type", "scheme"),
    [("llama", "nvfp4"), ("gpt2", "nvfp4:round=stochastic"), ("mixtral", "fp8"), ("t5", "nvfp4")],
)
def test_batches_and_padding_change_no_bit(model_type, scheme):
    model, lengths = tiny(model_type), [24, 7, 16, 2, 11, 24]
    alone = ft.evaluate(
        model, (row[:n] for row, n in zip(IDS, lengths, strict=True)), "nvfp4", scheme
    )
    mask = torch.arange(24) < torch.tensor(lengths)[:, None]
    right = {"input_ids": IDS * mask, "attention_mask": mask}
    left = {
        key: torch.stack([row.roll(24 - n) for row, n in zip(value, lengths, strict=True)])
        for key, value in right.items()
    }
    for padded in (right, left):
        assert ft.evaluate(model, padded, "nvfp4", scheme)["results"] == alone["results"]


@pytest.mark.parametrize(
    ("model_type", "scheme"),
    [("llama", "nvfp4"), ("llama", "fp8:round=stochastic"), ("mixtral", "nvfp4")],
)
def test_a_token_does_not_depend_on_later_ones(model_type, scheme):
    model, labels = tiny(model_type), IDS.masked_fill(torch.arange(24) > 12, -100)
    changed = torch.cat([IDS[:, :12], IDS[:, 12:].flip(0)], 1)
    first, second = (
        figures(ft.evaluate(model, {"input_ids": ids, "labels": labels}, "nvfp4", scheme))
        for ids in (IDS, changed)
    )
    assert first == pytest.approx(second, rel=1e-5)


@pytest.mark.parametrize(
    ("model_type", "scheme", "cause"),
    [
        ("llama", "nvfp4:block=16x16", "block=16x16 spans several tokens"),
        ("llama", "mxfp4:axis=col", "axis=col runs along the tokens"),
        ("mixtral", "nvfp4:round=stochastic", "random bits"),
        ("llama", "nvpf4", "nvpf4"),
    ],
)
def test_a_scheme_that_does_not_fit_is_refused_before_any_pass(model_type, scheme, cause):
    model = tiny(model_type)
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    with pytest.raises(ValueError, match=cause):
        ft.evaluate(model, IDS, "nvfp4", ["fp8", scheme])


def test_candidates_come_in_the_order_given_and_the_reference_runs_once():
    model, calls = tiny("llama"), []
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    report = ft.evaluate(model, iter(IDS), ["mxfp4", "nvfp4:block={32,16}"], ["none", "same"])
    schemes = ["mxfp4", "nvfp4:block=32", "nvfp4"]
    assert [(each["weights"], each["activations"]) for each in report["results"]] == [
        (scheme, inputs) for scheme in schemes for inputs in (None, scheme)
    ]
    assert len(calls) == len(IDS) * (1 + 6)
    defaults = ft.evaluate(model, IDS[0], activations="same")["results"]
    assert [each["name"] for each in defaults] == [
        f"w={s} a={s}" for s in ("nvfp4", "mxfp4", "fp8")
    ]


def test_weights_held_as_codes_give_the_same(monkeypatch):
    decoded = ft.evaluate(tiny("gpt2"), IDS)["results"]
    monkeypatch.setattr(operands, "_CPU_ROOM", 10_000)
    assert ft.evaluate(tiny("gpt2"), IDS)["results"] == decoded


@pytest.mark.parametrize("model_type", ["gpt2", "mixtral"])
def test_the_model_is_left_as_it_was(model_type):
    model = tiny(model_type).train()
    model.lm_head.eval()

    def state():
        modules = [(type(m), m.training, sorted(vars(m))) for m in model.modules()]
        return modules, [(id(p), p.grad, p.tolist()) for p in model.parameters()]

    before, random, calls = state(), torch.get_rng_state(), iter(range(100))
    settings = {"weights": "nvfp4", "activations": "nvfp4", "embedding": "fp8", "kv": "fp8"}
    ft.evaluate(model, IDS, **settings, per_layer=True)
    assert state() == before
    assert torch.equal(torch.get_rng_state(), random)

    def stop(*_):
        if next(calls) == 1:
            raise KeyboardInterrupt

    model.lm_head.register_forward_pre_hook(stop)
    with pytest.raises(KeyboardInterrupt):
        ft.evaluate(model, IDS, **settings)
    assert state() == before


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_embedding_and_the_head(is_tied):
    model = tiny("llama", tie_word_embeddings=is_tied)
    other = plainly(model, "mxfp4")
    for layer, scheme in ((other.model.embed_tokens, "mxfp8"), (other.lm_head, "mxfp4")):
        layer.weight = torch.nn.Parameter(fp4lab.fake_quantize(layer.weight, scheme))
    report = ft.evaluate(model, IDS, "mxfp4", embedding="mxfp8", head="mxfp4")
    assert figures(report) == close(expected(model, other))
    linear, table, norms = 2 * 32 * (2 * 32 + 2 * 16 + 3 * 64), 64 * 32, 5 * 32
    rest = 4.25 * linear + 16 * norms
    assert report["results"][0]["bits_per_weight"] == 4.25
    assert 8 * report["results"][0]["model_bytes"] == rest + (8.25 + 4.25) * table
    alone = ft.evaluate(model, IDS, "mxfp4", embedding="mxfp8")["results"][0]
    assert 8 * alone["model_bytes"] == rest + (8.25 if is_tied else 8.25 + 16) * table
    assert report["baseline"]["model_bytes"] == 2 * model.num_parameters()


def test_a_comparison_is_paired_over_sequences():
    model, schemes = tiny("llama"), ["nvfp4", "nvfp4:dialect=modelopt", "fp8"]
    report = ft.evaluate(model, IDS, schemes)
    each = [[figures(ft.evaluate(model, row, s))["kl"] for row in IDS] for s in ("nvfp4", "fp8")]
    differences = np.subtract(each[1], each[0])
    reach = 2.570582 * differences.std(ddof=1) / math.sqrt(6)  # Student's t for 5 degrees
    same, apart, _ = report["comparisons"]
    assert [apart["low"], apart["high"]] == close([differences.mean() + s * reach for s in (-1, 1)])
    assert (apart["distinct"], same["distinct"]) == (True, False)
    assert "w=nvfp4 and w=nvfp4:dialect=modelopt cannot be told apart" in repr(report)
    assert repr(report).count("told apart") == 1


def test_each_layers_estimate_is_near_its_measured_kl():
    model = tiny("llama")
    ids = torch.randint(64, (32, 32), generator=torch.Generator().manual_seed(1))
    layers = ft.evaluate(model, ids, "mxfp6-e2m3", per_layer=True)["results"][0]["layers"]
    assert [each["layer"] for each in layers] == list(linear_layers(model))
    # Not v_proj, whose errors add up over the tokens that one query attends to.
    for each in [layers[at] for at in (0, 1, 3, 6, 11)]:
        measured = expected(model, plainly(model, "mxfp6-e2m3", only=[each["layer"]]), ids)["kl"]
        assert each["kl"] == pytest.approx(measured, rel=0.2)


@pytest.mark.parametrize(
    ("recipe", "inputs"), [("w=nvfp4", None), ("all=nvfp4", "nvfp4:global=row")]
)
def test_a_plan(recipe, inputs, tmp_path, command):
    model = tiny("gpt2")
    model.config.save_pretrained(tmp_path)
    plan = {"results": command("plan", tmp_path, "--budget", "50%", "--recipe", recipe)}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    report = ft.evaluate(model, IDS, plan=[tmp_path / "plan.json", plan])
    first_block = [name for name in linear_layers(model) if ".0." in name]
    assert figures(report) == figures(report, 1)
    assert figures(report) == close(expected(model, plainly(model, "nvfp4", inputs, first_block)))
    assert report["results"][0]["activations"] == (inputs and "nvfp4")
    with pytest.raises(ValueError, match=r"config\.json: a plan is"):
        ft.evaluate(model, IDS, plan=tmp_path / "config.json")


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "mixtral", "bert", "t5"])
def test_a_checkpoint_of_quantize_scores_as_its_scheme(model_type, tmp_path, command):
    model = tiny(model_type)
    model.save_pretrained(tmp_path / "model")
    command("quantize", tmp_path / "model", "-s", "mxfp4", "-o", tmp_path / "q.safetensors")
    report = ft.evaluate(
        model, IDS, "mxfp4", ["none", "fp8"], checkpoint=tmp_path / "q.safetensors"
    )
    for at in (0, 1):
        assert figures(report, at + 2) == close(figures(report, at))
    for key in ("bits_per_weight", "model_bytes"):
        assert report["results"][2][key] == report["results"][0][key]
    assert not report["notes"]


def test_a_checkpoint_of_decoded_weights_takes_activations_too(tmp_path):
    model = tiny("llama")
    plainly(model, "mxfp4").save_pretrained(tmp_path)
    report = ft.evaluate(model, IDS, activations="mxfp8", checkpoint=tmp_path)
    assert figures(report) == close(expected(model, plainly(model, "mxfp4", "mxfp8")))
    assert report["results"][0]["bits_per_weight"] == 16


def save_as_modelopt(model, folder, algorithm, **more):
    save_file = pytest.importorskip("safetensors.torch").save_file
    tensors = model.state_dict() | more
    for name, layer in linear_layers(model).items():
        q = fp4lab.quantize(layer.weight, "nvfp4:dialect=modelopt")
        tensors[f"{name}.weight"] = torch.tensor(q.codes)
        tensors[f"{name}.weight_scale"] = torch.tensor(q.scales).view(torch.float8_e4m3fn)
        tensors[f"{name}.weight_scale_2"] = torch.tensor(q.tensor_scale[0])
        tensors[f"{name}.input_scale"] = torch.tensor(2.0**-9)
    model.config.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors")
    (folder / "hf_quant_config.json").write_text(
        json.dumps({"quantization": {"quant_algo": algorithm}})
    )


def test_a_checkpoints_activations_are_applied_or_refused(tmp_path):
    model, scheme = tiny("llama"), "nvfp4:dialect=modelopt"
    save_as_modelopt(model, tmp_path, "NVFP4")
    report = ft.evaluate(model, IDS, checkpoint=tmp_path)
    static = plainly(model, scheme, f"{scheme},amax={2688 / 512}")
    assert figures(report) == close(expected(model, static))
    assert report["results"][0]["activations"] == scheme

    save_as_modelopt(model, tmp_path, "W4A8_SOMETHING")
    for activations in (None, "same"):
        with pytest.raises(ValueError, match=r"W4A8_SOMETHING.*`activations=none`"):
            ft.evaluate(model, IDS, activations=activations, checkpoint=tmp_path)
    report = ft.evaluate(model, IDS, activations="none", checkpoint=tmp_path)
    assert figures(report) == close(expected(model, plainly(model, scheme)))


@pytest.mark.parametrize("layout", ["compressed-tensors", "modelopt"])
def test_each_group_of_a_checkpoint_has_its_own_activations(layout, tmp_path):
    model = tiny("llama")
    model.save_pretrained(tmp_path / "model")
    schemes = {name: "mxfp8" if "mlp" in name else "mxfp4" for name in linear_layers(model)}
    plan = {"results": [{"layer": name, "recipe": f"w={s}"} for name, s in schemes.items()]}
    fp4lab.export(
        tmp_path / "model", tmp_path / "out", layout=layout, plan=plan, activations="same"
    )
    served = plainly(model, None, lambda name: f"{schemes[name]}:dialect={layout}")
    stored = fp4lab.load(tmp_path / "out")
    served.load_state_dict({name: torch.tensor(stored[name]) for name in model.state_dict()})
    report = ft.evaluate(model, IDS, checkpoint=tmp_path / "out")
    assert figures(report) == close(expected(model, served))


def with_cache(model, stored):
    """Its attention reads `stored(layer, "k" or "v", values)`."""
    sdpa = transformers.AttentionInterface()["sdpa"]

    def attention(module, q, k, v, *args, **kwargs):
        k, v = stored(module.layer_idx, "k", k), stored(module.layer_idx, "v", v)
        return sdpa(module, q, k, v, *args, **kwargs)

    transformers.AttentionInterface.register("test_cache", attention)
    model = copy.deepcopy(model)
    model.set_attn_implementation("test_cache")
    return model


def declare(folder, **settings):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))


def save_with_cache(model, folder, scheme, scales):
    model.save_pretrained(folder, state_dict=model.state_dict() | scales)
    declare(folder, kv_cache_scheme=scheme)


def as_fp8(x, scale):
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale


def as_int8(x, scale):
    return (x / scale).round().clamp(-127, 127) * scale


def as_nvfp4(x, scale):
    """By ModelOpt, which stores the maximum over 448, and quantizes under that over 6 * 448."""
    nvfp4 = pytest.importorskip("modelopt.torch.quantization.qtensor").NVFP4QTensor
    rows = x.reshape(-1, x.shape[-1])
    codes, blocks, whole = nvfp4.quantize(rows, 16, weights_scaling_factor_2=scale / 6)
    return codes.dequantize(scale=blocks, double_scale=whole, block_sizes={-1: 16}).view(x.shape)


@pytest.mark.parametrize(
    ("strategy", "name", "size"),
    [
        ("tensor", "{0}_proj.{0}_scale", 1),
        ("tensor", "{0}_proj.output_scale", 1),
        ("attn_head", "{0}_scale", 2),
        ("tensor", "", 0),
    ],
)
def test_a_checkpoints_kv_cache_is_applied_with_its_scales(strategy, name, size, tmp_path):
    model, places = tiny("llama", num_key_value_heads=2), [(0, "k"), (0, "v"), (1, "k"), (1, "v")]
    # So small that the largest values saturate.
    own = torch.linspace(0.003, 0.008, 4 * size).view(4, size, 1, 1) if size else torch.ones(4)
    scales = dict(zip(places, own, strict=True))
    entries = {
        f"model.layers.{n}.self_attn.{name.format(t)}": s.clone() for (n, t), s in scales.items()
    }
    scheme = {"type": "float", "num_bits": 8, "strategy": strategy, "dynamic": False}
    save_with_cache(model, tmp_path, scheme, entries if size else {})

    def stored(layer, tensor, x):
        return as_fp8(x, scales[layer, tensor])

    report = ft.evaluate(model, IDS, checkpoint=tmp_path)
    assert figures(report) == close(expected(model, with_cache(model, stored)))
    assert [report["results"][0][key] for key in ("kv", "kv_bits_per_value")] == ["fp8", 8]
    wide, other = ft.evaluate(model, IDS, checkpoint=tmp_path, kv=["none", "mxfp4"])["results"]
    assert (wide["kv"], other["kv"], other["kv_bits_per_value"]) == (None, "mxfp4", 4.5)
    assert wide["kl"] < 1e-6 < report["results"][0]["kl"]


@pytest.mark.parametrize(
    ("scheme", "k", "v", "step", "bits"),
    [
        ({"type": "int", "num_bits": 8, "strategy": "tensor"}, as_int8, as_int8, 0.02, 8),
        ("NVFP4", as_nvfp4, as_nvfp4, 0.006, 4.5),
        ("FP8_K_NVFP4_V", as_fp8, as_nvfp4, 0.006, 6.25),
    ],
)
def test_caches_of_int8_and_nvfp4(scheme, k, v, step, bits, tmp_path):
    model, places = tiny("llama"), [(0, "k"), (0, "v"), (1, "k"), (1, "v")]
    scales = {place: torch.tensor(step * (1 + n / 7)) for n, place in enumerate(places)}
    entries = {f"model.layers.{n}.self_attn.{t}_scale": s for (n, t), s in scales.items()}
    save_with_cache(model, tmp_path, scheme, entries)

    def served(factor):
        by = {"k": k, "v": v}
        return with_cache(model, lambda n, t, x: by[t](x, factor * scales[n, t]))

    report = ft.evaluate(model, IDS, checkpoint=tmp_path)
    assert figures(report) == close(expected(model, served(1)))
    assert figures(report) != close(expected(model, served(2)))  # since some values saturate
    assert report["results"][0]["kv_bits_per_value"] == bits


def test_the_older_spellings_of_a_cache(tmp_path):
    model, scale = tiny("llama"), torch.tensor(0.005)
    entries = {f"model.layers.{n}.self_attn.kv_scale": scale.clone() for n in range(2)}
    save_with_cache(model, tmp_path, "static", entries)
    served = with_cache(model, lambda _, __, x: as_fp8(x, scale))
    assert figures(ft.evaluate(model, IDS, checkpoint=tmp_path)) == close(expected(model, served))
    declare(tmp_path, kv_cache_quant_algo="none")
    assert ft.evaluate(model, IDS, checkpoint=tmp_path)["results"][0]["kl"] < 1e-6


def test_targets_are_matched_as_compressed_tensors_does(tmp_path):
    match_targets = pytest.importorskip("compressed_tensors.utils.match").match_targets
    model = tiny("llama")
    model.save_pretrained(tmp_path / "model")
    fp4lab.export(tmp_path / "model", tmp_path / "out", "mxfp4", layout="compressed-tensors")
    bits = {"re:.*up_proj": 4, "re:.*mlp": 8, "model.layers.1.mlp.down_proj": 4, "Linear": 4}

    def evaluate(**settings):
        inputs = {t: {"type": "float", "num_bits": n, "group_size": 32} for t, n in bits.items()}
        groups = {t: {"targets": [t], "input_activations": each} for t, each in inputs.items()}
        declare(tmp_path / "out", config_groups=groups)
        return figures(ft.evaluate(model, IDS, checkpoint=tmp_path / "out", **settings))

    def scheme(name):
        return f"mxfp{bits[match_targets(name, model.get_submodule(name), bits)[0]]}"

    weights = "mxfp4:dialect=compressed-tensors"
    assert evaluate() == close(expected(model, plainly(model, weights, scheme)))
    del bits["Linear"]
    with pytest.raises(ValueError, match=r"none has .*self_attn.*`activations=none`"):
        evaluate()
    assert evaluate(activations="none") == close(expected(model, plainly(model, weights)))


@pytest.mark.parametrize(
    ("settings", "inputs"),
    [
        ({"quant_algo": "W4A8_NVFP4_FP8"}, f"fp8:amax={448 * 2.0**-9}"),
        ({"quant_algo": "NVFP4", "group_size": 32}, f"nvfp4:block=32,amax={6 * 448 * 2.0**-9}"),
        (
            {"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"},
            "mxfp8:block=128,rule=rceil",
        ),
        ({"quant_method": "quark"}, None),
    ],
)
def test_other_declarations_of_activations(settings, inputs, tmp_path):
    model = tiny("llama")
    save_as_modelopt(model, tmp_path, None)
    (tmp_path / "hf_quant_config.json").unlink()
    declare(tmp_path, **settings)
    with contextlib.nullcontext() if inputs else pytest.warns(UserWarning, match="is not read"):
        report = ft.evaluate(model, IDS, checkpoint=tmp_path)
    served = plainly(model, "nvfp4:dialect=modelopt", inputs)
    assert figures(report) == close(expected(model, served))


def test_a_kv_cache_that_cannot_be_applied_is_refused(tmp_path):
    model = tiny("llama")
    for scheme, scales, cause in (
        ("NVFP4_AFFINE", {}, "NVFP4_AFFINE"),
        ({"type": "float", "num_bits": 8, "dynamic": True}, {}, "dynamic"),
        ("FP8", {"model.layers.0.self_attn.k_scale": torch.zeros(1)}, "positive"),
        ("FP8", {"model.layers.7.self_attn.k_scale": torch.ones(1)}, "no attention layer"),
    ):
        save_with_cache(model, tmp_path, scheme, scales)
        with pytest.raises(ValueError, match=f"{cause}.*`kv=none`"):
            ft.evaluate(model, IDS, checkpoint=tmp_path)
    assert ft.evaluate(model, IDS, checkpoint=tmp_path, kv="none")["results"][0]["kl"] < 1e-6


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path):
    model = tiny("llama")
    smoothing = {"model.layers.0.mlp.up_proj.pre_quant_scale": torch.ones(32)}
    save_as_modelopt(model, tmp_path, "NVFP4", **smoothing)
    for other, cause in (
        (model, "pre_quant_scale"),
        (tiny("llama", intermediate_size=32), r"is \[32, 64\], but \[32, 32\] in the model"),
        (tiny("gpt2"), "none of the model.s linear layers"),
    ):
        with pytest.raises(ValueError, match=cause):
            ft.evaluate(other, IDS, checkpoint=tmp_path)


def test_attention_runs_as_emulate_attention_has_it():
    from fp4lab.torch.attention import Attention, emulate_attention

    model, other = tiny("llama"), plainly(tiny("llama"), "mxfp8")
    report = ft.evaluate(model, IDS, "mxfp8", kv=["none", "mxfp4"])
    with emulate_attention(other, Attention.parse("mxfp4", None)):
        assert figures(report, 1) == close(expected(model, other))
    assert [each["kv_bits_per_value"] for each in report["results"]] == [None, 4.5]


def test_tokens_that_a_model_rules_out_count_for_nothing():
    model = tiny("llama")
    model.lm_head.register_forward_hook(
        lambda _, x, y: y.masked_fill(torch.arange(64) < 9, -math.inf)
    )
    ruled_out = figures(ft.evaluate(model, IDS, "nvfp4"))
    model.lm_head.register_forward_hook(lambda _, x, y: y.clamp(min=-1e4))
    assert ruled_out == close(expected(model, plainly(model, "nvfp4")))


def test_what_cannot_be_scored_is_refused():
    for model, batches, cause in (
        (tiny("llama"), [], "no token to score"),
        (tiny("llama"), IDS.float(), "token ids are integers"),
        (tiny("llama").model, IDS, "gives no logits"),
        (ft.convert(tiny("llama")), IDS, "give the original"),
    ):
        with pytest.raises(ValueError, match=cause):
            ft.evaluate(model, batches)


def test_windows_hold_the_texts_tokens_once_each(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_PIECE", 50)
    ids = save_text(tmp_path / "text", 500)
    source = loading.open_model(str(save_tiny(tmp_path / "model", "gpt2")))
    whole = text.Windows(tmp_path / "text", source)
    assert whole.window == 64
    assert torch.equal(torch.cat([each["input_ids"][0] for each in whole]), ids)
    part = text.Windows(tmp_path / "text", source, tokens=100, spare=30)
    assert [each["input_ids"].shape[1] for each in part] == [25] * 4
    assert torch.equal(torch.cat([each["input_ids"][0] for each in part.after]), ids[100:130])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_saved_on_windows_is_the_same_text(encoding, tmp_path):
    (tmp_path / "text").write_bytes("déjà\r\nvu\r\n".encode(encoding))
    assert "".join(text._pieces(tmp_path / "text")) == "déjà\nvu\n"


@pytest.mark.parametrize("model_type", ["bert", "t5"])
def test_what_a_window_hides_is_in_its_labels(model_type, tmp_path):
    ids = save_text(tmp_path / "text", 40).tolist()
    source = loading.open_model(str(save_tiny(tmp_path / "model", model_type)))
    (window,) = text.Windows(tmp_path / "text", source, window=42)
    inputs, labels = window["input_ids"][0].tolist(), window["labels"][0].tolist()
    if model_type == "bert":
        assert inputs.count(4) == 6
        assert [b if a == 4 else a for a, b in zip(inputs, labels, strict=True)] == [2, *ids, 3]
    else:
        spans = {5: labels[1:4], 6: labels[5:8]}
        assert [each for token in inputs for each in spans.get(token, [token])] == [*ids, 3]
        assert labels[::4] == [5, 6, 3]


def test_a_model_that_is_not_of_transformers():
    torch.manual_seed(0)
    nn = torch.nn
    encoder = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model = nn.Sequential(nn.Embedding(64, 32), encoder).eval()
    model.add_module("head", nn.Linear(32, 64))
    other = plainly(model, "mxfp4", only=["1.linear1", "1.linear2", "1.self_attn.out_proj"])
    joined = other[1].self_attn.in_proj_weight
    joined.data = fp4lab.fake_quantize(joined, "mxfp4")
    with torch.inference_mode():
        p, q = (net(IDS)[:, :-1].log_softmax(-1) for net in (model, other))
        report = ft.evaluate(model, torch.utils.data.DataLoader(IDS, 4), "mxfp4", ["none", "fp8"])
    assert report["results"][0]["kl"] == close(float((p.exp() * (p - q)).sum(-1).mean()))
    assert report["results"][0]["bits_per_weight"] == 4.25


def test_a_model_in_bf16():
    model = tiny("llama").bfloat16()
    report = ft.evaluate(model, IDS, ["mxfp4", "none"], per_layer=True)
    assert figures(report) == close(expected(model, plainly(model, "mxfp4")))
    assert [figures(report, 1)[key] for key in FIGURES[:4]] == [0, 0, 0, 1]


def test_only_pytorch_is_needed_for_a_model_of_pytorch():
    code = """
import sys, torch
sys.modules["transformers"] = None
import fp4lab.torch
model = torch.nn.Sequential(torch.nn.Embedding(8, 16), torch.nn.Linear(16, 8))
assert fp4lab.torch.evaluate(model, torch.arange(8), "nvfp4")["results"][0]["kl"] > 0
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_candidate_of_ones_own_and_chosen_layers():
    model = tiny("llama")
    layers = {"*.mlp.*": ft.Schemes("nvfp4", "mxfp8"), "*.1.mlp.*": ft.Schemes()}
    own = ft.Candidate("mine", layers)
    report = ft.evaluate(model, IDS, "nvfp4", "mxfp8", include="*.0.mlp.*", candidates=own)
    first_mlp = [name for name in linear_layers(model) if ".0.mlp." in name]
    assert figures(report, 0) == figures(report, 1)
    assert figures(report, 1) == close(expected(model, plainly(model, "nvfp4", "mxfp8", first_mlp)))
