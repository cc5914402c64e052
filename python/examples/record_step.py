"""Usage: python record_step.py MODEL TEXT_FILE OUT. Records a step for `layer` and `plan`."""

import sys
from pathlib import Path

import fp4lab.torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, text, out = sys.argv[1], Path(sys.argv[2]).read_text(encoding="utf-8"), sys.argv[3]
model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
tokens = AutoTokenizer.from_pretrained(name)(
    text, return_tensors="pt", truncation=True, max_length=256
).input_ids

with fp4lab.torch.record(model, out):
    model(tokens, labels=tokens).loss.backward()
