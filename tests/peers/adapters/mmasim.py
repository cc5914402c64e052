"""MMA-Sim's model of `tcgen05.mma` and `wgmma`, one instruction for each step of K."""

from importlib.metadata import version

import torch
from mmasim import nv_ptx
from operands import K, M, N, pack_nibbles

VERSION = version("mmasim")


def instruction_of(model, a, b):
    types = f"{a.element}.{b.element}".replace("fp16", "f16")
    kind, depth = ("f16", 16) if "f16" in types else ("f8f6f4", 32)
    if model == "hopper":
        return nv_ptx.WGMMA("Hopper", f"m64n{N}k{depth}.f32.{types}")
    if not a.scale:
        return nv_ptx.TCGen05MMA("Blackwell", f"m{M}n{N}k{depth}.kind::{kind}.f32.{types}")
    kind, depth = ("mxf4nvf4", 64) if types == "e2m1.e2m1" else ("mxf8f6f4", 32)
    name = f"m{M}n{N}k{depth}.kind::{kind}.block{a.block}.f32.{types}.u{a.scale}"
    return nv_ptx.TCGen05MMABlockScale("Blackwell", name)


def in_registers(codes, element, dtype, depth):
    """E2M1 is packed for the instructions of depth 64, and otherwise lies in bits 2 to 5."""
    if element == "e2m1":
        return pack_nibbles(codes) if depth == 64 else codes << 2
    return codes.view(dtype)


def run(case, a, a_scales, b, b_scales, c):
    mma = instruction_of(case.model, case.a, case.b)
    a = in_registers(a, case.a.element, mma.a_type, mma.k)
    b = in_registers(b, case.b.element, mma.b_type, mma.k)
    pairs = [(a, b)]
    if case.a.scale:
        pairs.append((a_scales.view(mma.s_type), b_scales.view(mma.s_type)))
    steps = [matrix.chunk(K // mma.k, dim=1) for pair in pairs for matrix in pair]
    for left, right, *scales in zip(*steps, strict=True):
        scales = (scales[0], scales[1].T) if scales else ()
        tiles = zip(left.split(mma.m), c.split(mma.m), strict=True)
        c = torch.cat([mma(rows, right.T, addend, *scales) for rows, addend in tiles])
    return {"d": c}
