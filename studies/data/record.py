"""Records slices of the operands of a language model's linear layers in one training step.

For each layer the file holds the input `LAYER.x` [M, K], the weight `LAYER.w` [N, K] and the
gradient of the loss with respect to the output, `LAYER.dy` [M, N].
"""

import argparse
import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
LAYERS = (
    "layers.1.self_attn.q_proj",
    "layers.1.mlp.up_proj",
    "layers.2.mlp.down_proj",
    "layers.28.self_attn.o_proj",
    "layers.28.mlp.gate_proj",
    "layers.28.mlp.down_proj",
)
SEQUENCE_TOKENS = 512
# The leading tokens (M), output channels (N) and input channels (K) that are kept.
TOKENS, OUTPUTS, INPUTS = 256, 128, 512


@dataclass(frozen=True)
class LayerPass:
    x: torch.Tensor
    w: torch.Tensor
    y: torch.Tensor


def watch(model: torch.nn.Module, name: str, passes: dict[str, LayerPass]) -> None:
    def remember(layer: torch.nn.Linear, inputs: tuple[torch.Tensor], y: torch.Tensor) -> None:
        passes[name] = LayerPass(x=inputs[0][0], w=layer.weight, y=y)

    model.get_submodule(name).register_forward_hook(remember)


def stored(values: torch.Tensor) -> torch.Tensor:
    return values.detach().to(torch.bfloat16).contiguous()


def record(tokens: torch.Tensor) -> tuple[dict[str, torch.Tensor], float]:
    """Returns the slices and the loss."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, revision=REVISION, dtype=torch.float32)
    passes: dict[str, LayerPass] = {}
    for name in LAYERS:
        watch(model.model, name, passes)

    loss = model(input_ids=tokens, labels=tokens).loss
    gradients = torch.autograd.grad(loss, [layer.y for layer in passes.values()])

    slices = {}
    for (name, layer), dy in zip(passes.items(), gradients, strict=True):
        slices[f"{name}.x"] = stored(layer.x[:TOKENS, :INPUTS])
        slices[f"{name}.w"] = stored(layer.w[:OUTPUTS, :INPUTS])
        slices[f"{name}.dy"] = stored(dy[0, :TOKENS, :OUTPUTS])
    return slices, loss.item()


def is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return True
    with path.open("rb") as file:
        start = file.read(200)
    return not start or f'"source":"{MODEL}@'.encode() in start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file, whose beginning is read")
    parser.add_argument("output", type=Path, help="the safetensors file to write")
    parser.add_argument("--force", action="store_true", help="replace even another program's file")
    arguments = parser.parse_args()
    if not arguments.force and not is_replaceable(arguments.output):
        parser.error(f"{arguments.output}: this script did not write it; add --force to replace it")

    text = arguments.text.read_bytes()
    tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=REVISION)
    tokens = tokenizer(
        text.decode(), truncation=True, max_length=SEQUENCE_TOKENS, return_tensors="pt"
    ).input_ids
    if tokens.numel() < SEQUENCE_TOKENS:
        parser.error(f"{arguments.text} has {tokens.numel()} tokens; {SEQUENCE_TOKENS} are needed")

    torch.set_num_threads(1)  # Sums then keep one order, so a machine repeats its own bits.
    slices, loss = record(tokens)
    source = f"{MODEL}@{REVISION} on the text with SHA-256 {hashlib.sha256(text).hexdigest()}"
    save_file(slices, arguments.output, metadata={"source": source})
    print(f"Wrote {len(slices)} tensors to {arguments.output}; the loss was {loss:.3f}.")


if __name__ == "__main__":
    main()
