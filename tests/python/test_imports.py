"""`after_import`, by which Trainer gets its callback whichever comes first."""

import importlib
import importlib.util
import sys

import pytest
from fp4lab._imports import after_import


@pytest.fixture
def awaited(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    finders = list(sys.meta_path)
    yield tmp_path / "awaited.py"
    sys.modules.pop("awaited", None)
    assert sys.meta_path == finders


@pytest.mark.parametrize("is_imported", [False, True])
def test_the_action_runs_once_on_the_whole_module(is_imported, awaited):
    awaited.write_text("last = 7")
    seen = []
    if is_imported:
        importlib.import_module("awaited")
    after_import("awaited", lambda: seen.append(importlib.import_module("awaited").last))
    assert importlib.util.find_spec("awaited")
    assert seen == [7] * is_imported
    importlib.reload(importlib.import_module("awaited"))
    assert seen == [7]


def test_it_outlasts_an_import_that_fails(awaited):
    awaited.write_text("raise ImportError('broken')")
    seen = []
    after_import("awaited", lambda: seen.append(True))
    with pytest.raises(ImportError, match="broken"):
        importlib.import_module("awaited")
    assert not seen
    awaited.write_text("")
    importlib.import_module("awaited")
    assert seen == [True]
