"""The live libraries against the command on new tensors, and against their committed digests."""

import pytest

pytest.importorskip("torch")

import adapters
import digest_files
import record
from cases import LIBRARIES, QUANTIZATIONS, departure, name_of
from command import assert_same_bits


@pytest.mark.parametrize("case", QUANTIZATIONS, ids=name_of)
def test_quantization(request, fp4lab, seed, case):
    adapter = pytest.importorskip(f"adapters.{case.library}")
    [x] = case.arguments(seed)
    if reason := departure(case, x, adapter.VERSION):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    ours = fp4lab(adapters.tensor_of(x), case.scheme)
    assert_same_bits(ours, **adapter.run(case, adapters.tensor_of(x)))


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_library_still_gives_its_digests(library):
    pytest.importorskip(f"adapters.{library}")
    _, recorded = digest_files.read(library)
    assert record.digests_of(library) == recorded
