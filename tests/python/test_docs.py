"""Runs the examples in the README and the docs, and follows their links."""

import functools
import importlib
import os
import re
import shutil
import subprocess
import textwrap

import fp4lab
import numpy as np
import pytest
from workspace import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These install, build or take minutes. .ci/run and scripts/release-check cover most of them.
SCRIPTS = ("scripts/", "bench/run", "studies/")
TOOLS = ("build-bench/", "cmake ", "cpack ", "ctest ", "g++ ", "mpirun ", "pip ")


def examples(language):
    """Each with the output that is shown straight after it, if any."""
    pattern = rf"^```{language}\n((?s:.*?))^```\n(?:\n```\n((?s:.*?))^```\n)?"
    return [
        pytest.param(code, shown, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, (code, shown) in enumerate(re.findall(pattern, page.read_text(), re.MULTILINE))
    ]


def shell(line):
    return subprocess.run(
        ["bash", "-c", line],
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | {"COLUMNS": "100"},
    )


@pytest.mark.parametrize(("code", "shown"), examples("sh"))
def test_commands(code, shown, workspace):
    if "nvcc " in code and not shutil.which("nvcc"):
        pytest.skip("this example needs nvcc")
    output = ""
    for line in code.replace("\\\n", "").splitlines():
        if line.startswith(SCRIPTS):
            assert os.access(ROOT / line.split()[0], os.X_OK), line
        elif line.startswith("fp4lab gpu check"):  # CTest runs it
            assert shell(line.partition("#")[0] + " --help").returncode == 0, line
        elif not line.startswith(TOOLS):
            done = shell(re.sub(r"--device cuda\b(?!-)", "--device cuda-sim", line))
            finds_fault = ": fault." in shown and line.startswith("fp4lab check")
            assert done.returncode == finds_fault, f"{line}\n{done.stdout}{done.stderr}"
            output += done.stdout
    assert shown in output


@pytest.mark.parametrize(("code", "shown"), examples("toml"))
def test_study_files(code, shown, workspace):
    (workspace / "study.toml").write_text(code)
    done = shell("fp4lab study study.toml -o results")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("code", "shown"), examples("cuda"))
def test_excerpts_are_from_the_example_kernel(code, shown):
    assert textwrap.indent(code, "  ") in (ROOT / "docs/examples/faulty_nvfp4.cu").read_text()


def test_cpp_examples(workspace):
    done = shell("doc_examples")
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(f"{len(examples('cpp'))} examples ran\n")


def kernel_names(x, w, scale_layout):
    names = {"x": x, "w": w}
    for prefix, values in (("a_", x), ("b_", w)):
        q = fp4lab.quantize(values, "nvfp4", scale_layout=scale_layout)
        names |= {f"{prefix}codes": q.codes, f"{prefix}scales": q.scales}
    q = fp4lab.quantize(x, "nvfp4", scale_layout=scale_layout)
    alpha = q.tensor_scale * fp4lab.quantize(w, "nvfp4").tensor_scale
    parts = {"codes": q.codes, "scales": q.scales, "tensor_scale": q.tensor_scale}
    gs = np.float32(6 * 448) / np.abs(x).max()
    return names | parts | {"gs": gs, "alpha": alpha, "d": fp4lab.gemm(x, w, "nvfp4")}


def torch_names():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    importlib.import_module("fp4lab.torch")

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(8, 16), nn.Linear(16, 8)
            self.layers = nn.ModuleList(
                nn.ModuleDict({"mlp": nn.Linear(16, 16)}) for _ in range(11)
            )

        def forward(self, tokens, labels=None):
            hidden = functools.reduce(lambda x, b: x + b.mlp(x), self.layers, self.embed(tokens))
            logits = self.head(hidden)
            logits.loss = logits.square().mean()
            return logits

    batch = torch.arange(32).reshape(2, 16) % 8
    loaders = {name: [(batch, batch)] for name in ("train_loader", "validation_loader")}
    return {"model": Model(), "make_model": Model, "batch": batch, **loaders}


def jax_names(x):
    jax, linen = pytest.importorskip("jax"), pytest.importorskip("flax.linen")
    names = {"flax": pytest.importorskip("flax"), "functools": functools, "batch": x}
    names["parameters"] = linen.Dense(1024).init(jax.random.key(0), x)
    names["train_step"] = jax.grad(lambda weights, x: names["layer"].apply(weights, x).sum())
    return names


@pytest.mark.parametrize(("code", "shown"), examples("python"))
def test_python_examples(code, shown, workspace, normal):
    x, w = normal(32, 64), normal(16, 64)
    if "fp4lab.jax" in code:
        names = jax_names(x)
    else:
        names = kernel_names(x, w, "128x4" if "128x4" in code else "linear")
        names |= torch_names() if "model" in code else {}
    if "my_quantizer" in code:
        assert shell(code.partition("# from: ")[2].splitlines()[0]).returncode == 0
    if "plan.json" in code:
        with fp4lab.torch.record(names["model"], "step.safetensors"):
            names["model"](names["batch"]).loss.backward()
        assert shell("fp4lab plan step.safetensors --json plan.json").returncode == 0
    names |= {"fp4lab": fp4lab, "my_quantizer": lambda x: [fp4lab.quantize(x, "nvfp4")]}
    exec(code.replace("steps=2000", "steps=2"), names)
    for written in re.findall(r'record\(.*"(.+)"\)', code):
        assert shell(f"fp4lab layer {written}").returncode == 0


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "notebooks_export/README.md", ROOT / "studies/data/README.md"]:
        for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []
