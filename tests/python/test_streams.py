"""The operands of a GEMM draw independent random bits."""

import fp4lab
import numpy as np

SCHEME = "mxfp4:round=stochastic"
# The 5s become 4 or 6. With the same bits on both sides, their products have a mean of 26.
FIVES = np.full((1, 1 << 14), 5, np.float32)


def test_one_scheme_gives_an_unbiased_product(save, command, tmp_path):
    q = fp4lab.quantize(FIVES, SCHEME)
    command("gemm", save(a=FIVES, b=FIVES), "-s", SCHEME, "-o", tmp_path / "d")
    d = fp4lab.gemm(FIVES, FIVES, SCHEME)
    assert abs(d.item() / FIVES.size - 25) < 0.25  # 4.5 standard errors
    assert fp4lab.gemm(q, q).item() / FIVES.size > 25.6
    others = [fp4lab.gemm(q, FIVES, SCHEME), fp4lab.gemm(FIVES, q, SCHEME)]
    assert {each.item() for each in [*others, fp4lab.load(tmp_path / "d")["d"]]} == {d.item()}


def test_each_group_has_its_own_bits(save, command, tmp_path):
    experts = np.stack([FIVES] * 3)
    path = save(a=experts, b=experts)
    command("gemm", path, "-s", SCHEME, "--groups", "stacked", "-o", tmp_path / "d")
    assert len({d.item() for d in fp4lab.load(tmp_path / "d").values()}) == 3
