"""Runs the fp4lab command on a tensor, and compares its results with a library's as bits."""

import subprocess

import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def round_trip(binary, folder, tensor, scheme):
    """The stored parts of the quantized tensor by name, and its dequantized `values`."""
    original, quantized, restored = (folder / f"{name}.safetensors" for name in "xqy")
    safetensors.save_file({"x": tensor}, original)
    run(binary, "quantize", original, "-s", scheme, "-o", quantized)
    run(binary, "dequantize", quantized, "-o", restored)
    stored = safetensors.load(quantized.read_bytes())
    parts = {name.removeprefix("x."): part for name, part in stored.items()}
    return parts | {"values": safetensors.load(restored.read_bytes())["x"]}


def bits(part):
    """As integers, so that NaN equals itself and the two zeros differ."""
    flat = torch.as_tensor(part).reshape(-1)
    return flat.view({1: torch.uint8, 2: torch.uint8, 4: torch.int32}[flat.element_size()])


def assert_same_bits(ours, **theirs):
    """Each keyword names one of our parts and gives the library's version of it."""
    __tracebackhide__ = True
    for name, part in theirs.items():
        found, wanted = bits(ours[name]), bits(part)
        if found.shape != wanted.shape or found.dtype != wanted.dtype:
            pytest.fail(f"{name}: we have {ours[name].shape}, and the library {part.shape}")
        differing = (found != wanted).nonzero().flatten().tolist()
        if differing:
            first = differing[0]
            pytest.fail(
                f"{name}: {len(differing)} of {len(found)} differ; at index {first} we have "
                f"{int(found[first]) % 2**32:#x}, and the library {int(wanted[first]) % 2**32:#x}"
            )
