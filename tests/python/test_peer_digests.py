"""Holds fp4lab to digests of other libraries' outputs, which scripts/peer-digests writes."""

import sys
from pathlib import Path

import fp4lab
import pytest

sys.path.append(str(Path(__file__).parents[1] / "peers"))

import digest_files
from cases import LIBRARIES, PRODUCTS, QUANTIZATIONS, cases_of, departure, name_of
from digest_files import SEED, digest
from operands import K, pack_nibbles

RECORDED = {library: digest_files.read(library) for library in LIBRARIES}


def recorded(case):
    """The library's version, the case's arguments, and the digest of each part of the output."""
    version, rows = RECORDED[case.library]
    arguments, parts = case.arguments(SEED), dict(rows[str(case)])
    assert digest(*arguments) == parts.pop("input"), "the library was given other input"
    return version, arguments, parts


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_digests_are_those_of_the_cases(library):
    _, rows = RECORDED[library]
    assert list(rows) == [str(case) for case in cases_of(library)], "run scripts/peer-digests"


@pytest.mark.parametrize("case", QUANTIZATIONS, ids=name_of)
def test_quantization(request, case):
    version, [x], theirs = recorded(case)
    q = fp4lab.quantize(x, case.scheme)
    ours = {"codes": digest(q.codes), "values": digest(q.dequantize())}
    ours |= {scales: digest(getattr(q, scales)) for scales in theirs.keys() - ours.keys()}
    if reason := departure(case, x, version):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert ours == theirs


def quantized(operand, codes, scales):
    stored = pack_nibbles(codes) if operand.element == "e2m1" else codes
    return fp4lab.Quantized.from_parts(stored, scales, scheme=operand.scheme, shape=(len(codes), K))


@pytest.mark.parametrize("case", PRODUCTS, ids=name_of)
def test_product(case):
    _, (a, a_scales, b, b_scales, c), theirs = recorded(case)
    a, b = quantized(case.a, a, a_scales), quantized(case.b, b, b_scales)
    assert {"d": digest(fp4lab.gemm(a, b, c=c, accumulate=case.model))} == theirs
