"""Writes the samples beside this file, with the libraries that users write theirs with.

Every floating-point tensor in them holds MATRIX. The tests read them, and the fuzzers start from
them. Run it with torch, numpy, ml_dtypes, pandas and safetensors installed.
"""

import argparse
import collections
import io
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import safetensors.torch
import torch

# E2M1 holds each of these, and so does every wider type.
MATRIX = np.array([[0.5, -1, 1.5, 2], [3, -4, 6, -0.5], [1, -1.5, -2, 4]], dtype=np.float32)
PACKED = [[0xA1, 0x43], [0xE5, 0x97], [0xB2, 0x6C]]


def path(name):
    result = Path(__file__).parent / name
    result.parent.mkdir(exist_ok=True)
    return result


def tensor():
    return torch.tensor(MATRIX)


def nested():
    labelled = tensor()
    labelled.origin = "attributes turn a tensor into another kind of pickle"
    shared = torch.stack([tensor() + 100, tensor(), tensor()])
    tree = {
        "step": 2**70,
        "loss": 0.25,
        "layers": [{"x": tensor().bfloat16()}, (None, tensor().half())],
        7: torch.nn.Parameter(tensor().double()),
        ("rank", 1): collections.defaultdict(list, y=labelled),
        "views": collections.OrderedDict(a=shared[1], b=shared[2]),
        "ids": torch.arange(6).reshape(2, 3).T,
        "args": argparse.Namespace(hidden=tensor()),
        "numpy": np.asfortranarray(MATRIX),
    }
    tree["cycle"] = tree
    return tree


def views():
    wide = torch.full((6, 9), 1000.0)
    wide[::2, 1::2] = tensor()
    return {
        "transposed": tensor().T.contiguous().T,
        "stepped": wide[::2, 1::2],
        "expanded": tensor().expand(1, 3, 4),
        "negated": torch.complex(tensor(), -tensor()).conj().imag,
    }


def small_floats():
    names = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"]
    result = {name: tensor().to(getattr(torch, "float8_" + name)) for name in names}
    result["e2m1"] = torch.tensor(PACKED, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    return result


def module():
    linear = torch.nn.Linear(4, 3, bias=False)
    linear.weight.data = tensor()
    linear.register_buffer("kept", tensor())
    return torch.nn.Sequential(linear, torch.nn.ReLU())


def rezip(saved, name, change, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    torch.save(saved, buffer)
    with zipfile.ZipFile(buffer) as old, zipfile.ZipFile(path(name), "w", compression) as new:
        for member in old.namelist():
            new.writestr(zipfile.ZipInfo(member), change(member, old.read(member)), compression)


def write_torch():
    for folder, is_zip in [("zip", True), ("pickle", False)]:

        def save(saved, name, protocol=2, folder=folder, is_zip=is_zip):
            torch.save(
                saved,
                path(f"{folder}/{name}.pt"),
                pickle_protocol=protocol,
                _use_new_zipfile_serialization=is_zip,
            )

        for protocol in [1, 2, 3, 4, 5]:
            save(nested(), f"nested-{protocol}", protocol)
        save(views(), "views")
        save(small_floats(), "small-floats")
        save((tensor(),), "tuple")
        sparse, meta = tensor().to_sparse(), tensor().to("meta")
        save({"sparse": sparse, "meta": meta, "c": tensor().cdouble(), "x": tensor()}, "unusable")

    def on_gpu(_, data):
        return data.replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:7")

    def on_big_endian(member, data):
        if member.endswith("byteorder"):
            return b"big"
        return MATRIX.astype(">f4").tobytes() if "/data/" in member else data

    torch.save(module(), path("zip/module.pt"))
    rezip(tensor(), "zip/gpu.pt", on_gpu)
    rezip(tensor(), "zip/big-endian.pt", on_big_endian)
    rezip(views(), "zip/deflated.pt", lambda _, data: data, zipfile.ZIP_DEFLATED)
    path("pickle/plain.pkl").write_bytes(pickle.dumps({"t": tensor(), "n": MATRIX}, protocol=5))
    safetensors.torch.save_file(small_floats(), path("safetensors/small-floats.safetensors"))
    safetensors.torch.save_file({"x": tensor()}, path("safetensors/x.safetensors"), {"a": "b"})


def write_numpy():
    arrays = {
        "f": np.asfortranarray(MATRIX.astype(">f8")),
        "bf16": MATRIX.astype(ml_dtypes.bfloat16),
        "words": np.array(["a"]),
        "objects": np.array([{}]),
    }
    np.savez(path("zip/stored.npz"), MATRIX, **arrays)
    np.savez_compressed(path("zip/compressed.npz"), MATRIX, **arrays)
    path("pickle/bf16.pkl").write_bytes(pickle.dumps(arrays["bf16"], protocol=4))
    for name in ["float8_e4m3fn", "float8_e5m2", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]:
        np.save(path(f"npy/{name}.npy"), np.asfortranarray(MATRIX.astype(getattr(ml_dtypes, name))))
    np.save(path("npy/bfloat16.npy"), tensor().bfloat16().view(torch.int16).numpy())
    with path("npy/versions.npy").open("wb") as file:
        for version in [(1, 0), (2, 0), (3, 0)]:
            np.lib.format.write_array(file, MATRIX, version)


def write_text():
    np.savetxt(path("text/commented.txt"), MATRIX, "%+8.2f", header="x\nof layer 3", footer="end")
    np.savetxt(path("text/titled.csv"), MATRIX, "%g", ", ", "\r\n", header="a,b,c,d", comments="")
    frame = pd.DataFrame(MATRIX)
    frame.to_csv(path("text/pandas.csv"))
    frame.to_csv(path("text/no-index.csv"), index=False)
    frame.to_csv(path("text/spaces.txt"), sep=" ")
    frame.to_csv(path("text/german.csv"), sep=";", decimal=",", encoding="utf-8-sig")
    frame.to_csv(path("text/utf-16.tsv"), sep="\t", encoding="utf-16", index_label="row")
    named = pd.DataFrame(MATRIX, index=["p", "q, r", "s"], columns=list("abcd"))
    named.to_csv(path("text/quoted.csv"), quoting=1, lineterminator="\r")


if __name__ == "__main__":
    write_torch()
    write_numpy()
    write_text()
