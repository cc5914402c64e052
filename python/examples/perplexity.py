"""Usage: python perplexity.py MODEL TEXT_FILE. The perplexity of a model under each format."""

import sys
from pathlib import Path

import fp4lab.torch
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, text = sys.argv[1], Path(sys.argv[2]).read_text(encoding="utf-8")
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids[0]
windows = tokens[: len(tokens) // 512 * 512].reshape(-1, 1, 512)
windows = windows[:: max(len(windows) // 4, 1)][:4]
torch.set_grad_enabled(False)


def perplexity() -> float:
    losses = [model(window, labels=window).loss for window in windows]
    return float(torch.stack(losses).mean().exp())


print(f"unquantized: {perplexity():.2f}")
for scheme in ("nvfp4", "mxfp4", "fp8"):
    fp4lab.torch.convert(model, f"w={scheme}", accumulate="fp32")  # activations stay in BF16
    weights_only = perplexity()
    fp4lab.torch.convert(model, f"all={scheme}")
    print(
        f"{scheme}: {weights_only:.2f} with weights only, {perplexity():.2f} with activations too"
    )
