"""Nothing that Python writes replaces a file that fp4lab did not write."""

import fp4lab
import pytest

torch = pytest.importorskip("torch")

import fp4lab.torch  # noqa: E402


def test_a_recording_replaces_its_own_file_and_another_only_by_force(normal, save):
    path, model = save(mine=normal(2)), torch.nn.Sequential(torch.nn.Linear(16, 16))
    before = path.read_bytes()
    with pytest.raises(OSError, match="force=True"), fp4lab.torch.record(model, path):
        pytest.fail("the work began")
    assert path.read_bytes() == before
    for rows, force in ((16, True), (32, False)):
        with fp4lab.torch.record(model, path, force=force):
            model(torch.ones(rows, 16))
        assert fp4lab.load(path)["0.x"].shape == (rows, 16)


def test_a_pytorch_file_saved_without_checksums_opens(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"x": torch.arange(4.0)}, tmp_path / "x.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert fp4lab.load(tmp_path / "x.pt")["x"].tolist() == [0, 1, 2, 3]
