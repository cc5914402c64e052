"""The HTML reports, in a real headless Chromium."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import fp4lab
import numpy as np
import pytest
from conftest import BUILD

playwright = pytest.importorskip("playwright.sync_api", reason="the pages' tests need Playwright")

STUDIES = Path(__file__).parents[2] / "studies"
SAMPLE = STUDIES / "data" / "smollm2-135m.safetensors"
HOSTILE = [
    "<script>document.title='run'</script>",
    '"><img src=//example.invalid/x onerror=alert(1)>',
    "</title></svg><!--&amp;",
    "=SUM(A1)",
    "\x1b[31mred\x1b]0;title\x07",
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def page_of(browser, tmp_path, request):
    """Runs a command and opens its report. No page may log anything or ask for anything."""
    events = []
    page = browser.new_context(offline=True, viewport={"width": 1100, "height": 800}).new_page()
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: events.append(str(what)))
    report = tmp_path / "report.html"
    page.on("request", lambda asked: asked.url == report.as_uri() or events.append(asked.url))

    def run(*words, status=0):
        line = [BUILD / "fp4lab", *map(str, words), "--html", report]
        done = subprocess.run(line, capture_output=True, text=True, check=False, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        assert "\x1b" not in done.stdout + done.stderr
        assert report.stat().st_size < 5_000_000
        page.goto(report.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not page.locator("svg [d*=nan], svg [d*=inf], svg [x*=nan], svg [y*=nan]").count()
        if folder := os.environ.get("FP4LAB_SCREENSHOTS"):
            for theme in ("dark", "light"):
                page.emulate_media(color_scheme=theme)
                path = f"{folder}/{request.node.name}-{words[0]}-{theme}.png"
                page.screenshot(path=path, full_page=True)
        return page

    yield run
    page.context.close()
    assert events == []


def section(page, heading):
    return page.locator("section", has=page.get_by_role("heading", name=heading, exact=True))


def column(table, index):
    return table.locator(f"tbody tr:not([hidden]) td:nth-child({index + 1})").all_text_contents()


def assert_pictures(page, *headings):
    for heading in headings:
        assert section(page, heading).locator("figure svg").first.is_visible(), heading


def test_analyze_opens_with_its_totals_and_has_every_picture(page_of):
    page = page_of("analyze", SAMPLE)
    for total in fp4lab.analyze(SAMPLE).totals:
        assert f"{total['mean_sqnr_db']:.2f} dB" in page.inner_text("#finding")
    assert_pictures(
        page, "Error against size", "Where the error comes from", "Code use", "Error per block"
    )
    assert len(column(section(page, "Tensors by schemes"), 0)) == 18


def test_tables_sort_by_number_and_filter(page_of):
    table = section(page_of("analyze", SAMPLE), "Every result")
    for index, title in ((4, "SQNR"), (5, "MSE"), (9, "flushed")):
        before = sorted(column(table, index))
        for descending in (False, True):
            table.get_by_role("button", name=title).click()
            cells = column(table, index)
            numbers = [float(cell.strip("%").replace("<0.01", "0.005")) for cell in cells]
            assert numbers == sorted(numbers, reverse=descending)
        assert sorted(column(table, index)) == before
    table.get_by_role("searchbox").fill("Q_PROJ mxfp4")
    assert sorted(column(table, 0)) == [f"layers.1.self_attn.q_proj.{r}" for r in ("dy", "w", "x")]
    assert table.locator(".count").inner_text() == "3 of 54 rows"
    table.get_by_role("searchbox").fill("")
    assert len(column(table, 0)) == 54


def test_text_stands_out_in_light_and_in_dark(page_of):
    page = page_of("analyze", SAMPLE)
    colours = """() => [...document.querySelectorAll('body, .key span[class]')].map(
        (e) => [getComputedStyle(e).color, getComputedStyle(e).backgroundColor])"""

    def luminance(colour):  # as WCAG 2 defines it
        rgb = np.array(colour[4:-1].split(","), float) / 255
        linear = np.where(rgb < 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    for theme, power in (("light", -1), ("dark", 1)):
        page.emulate_media(color_scheme=theme)
        for ink, paper in page.evaluate(colours):
            assert (luminance(ink) / luminance(paper)) ** power >= 4.5


@pytest.mark.parametrize(("blocks", "listed"), [(200, True), (4000, False)])
def test_many_tensors_are_grouped(page_of, save, normal, blocks, listed):
    kinds = ("attn.q", "attn.k", "attn.v", "mlp.fc1", "mlp.fc2")
    names = [f"model.layers.{block}.{kind}.weight" for block in range(blocks) for kind in kinds]
    page = page_of("analyze", save(**{name: normal(2, 32) for name in names}))
    grouped = section(page, "Tensors by schemes")
    assert column(grouped, 0) == sorted(f"model.layers.*.{kind}.weight" for kind in kinds)
    assert column(grouped, 1) == [f"{blocks:,}"] * 5
    assert len(column(section(page, "Each tensor"), 0)) == (len(names) if listed else 0)


def test_a_run_shows_its_error_over_the_steps(page_of, tmp_path, normal):
    for step in (0, 100, 200, 1000):
        (tmp_path / f"step{step}").mkdir()
        for layer in ("up", "down"):
            x = normal(32, 64) ** 3 * step / 1000 + normal(32, 64)
            np.savez(tmp_path / f"step{step}/{layer}.npz", x=x, w=normal(32, 64), dy=normal(32, 32))
    assert_pictures(page_of("analyze", "step{step}/{layer}.npz"), "Error over training")
    parts = [f"--{role}=step{{step}}/{{layer}}.npz::{role}" for role in ("x", "w", "dy")]
    assert_pictures(page_of("layer", *parts), "Error over training")
    assert_pictures(page_of("plan", *parts, "--by", "step"), "Error over training")


def test_layer_and_plan(page_of, command):
    page = page_of("layer", SAMPLE, "--seeds", 4)
    assert_pictures(page, "Error against size", "Where the error comes from")
    y = [row["y"]["sqnr_db"] for row in command("layer", SAMPLE, "--recipe", "fp8")]
    assert f"fp8 gives {np.mean(y):.2f} dB" in page.inner_text("#finding")
    page = page_of("plan", SAMPLE, "--budget", "35%")
    assert page.inner_text("#finding").startswith("Keep 2 layers in BF16")
    assert_pictures(page, "The most damaged layers", "Work by precision")


def test_plan_of_a_config(page_of, tmp_path):
    config = {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "vocab_size": 50257}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_pictures(page_of("plan", "config.json"), "Work by precision")


def test_check_maps_the_cells_that_differ(page_of, save, normal):
    x = normal(64, 512)
    right = fp4lab.quantize(x, "mxfp4")
    codes = right.codes.copy()
    codes[48:, 128:] = 0  # columns 256 to 511, which are the runs 16 to 31
    page = page_of(
        "check", save(x=x, **{"x.codes": codes, "x.scales": right.scales}), "-smxfp4", status=1
    )
    assert page.inner_text("#finding").startswith("Verdict: fault.")
    cells = section(page, "Where the dump differs").locator("svg svg path")
    assert cells.get_attribute("d") == "".join(f"M16 {row}.5h16" for row in range(48, 64))


def test_audit(page_of, save, normal, tmp_path):
    weights = {f"model.layers.{block}.mlp.up_proj.weight": normal(32, 64) for block in range(6)}
    original = save(**weights).rename(tmp_path / "original.safetensors")
    packed = {}
    for name, w in weights.items():
        q = fp4lab.quantize(w, "nvfp4:dialect=modelopt")
        scales = q.scales.view(pytest.importorskip("ml_dtypes").float8_e4m3fn)
        packed |= {name: q.codes, f"{name}_scale": scales, f"{name}_scale_2": q.tensor_scale[0]}
    page = page_of("audit", save(**packed), "--original", original, "--max-saturated", "50%")
    assert "Verdict: exact" in page.inner_text("#finding")
    assert len(column(section(page, "Weights"), 0)) == 6


def test_study(page_of):
    page = page_of("study", STUDIES / "blocks.toml")
    assert "Going from mxfp4 to nvfp4 gains" in page.inner_text("#finding")
    assert_pictures(page, "Error against size", "Where the gap comes from")
    assert page.inner_text("pre") == (STUDIES / "blocks.toml").read_text()


def test_tensors_without_figures_leave_the_page_whole(page_of, save, normal):
    odd = {"zero": np.zeros((4, 32), "f4"), "empty": normal(0, 16), "nan": normal(2, 16) * np.nan}
    assert "no SQNR" in page_of("analyze", save(**odd)).inner_text("#finding")
    assert "no error" in page_of("analyze", save(one=np.ones(32, "f4"))).inner_text("#finding")


def test_names_stay_text(page_of, save, normal, tmp_path):
    tensors = {f"{name}.{role}": normal(32, 32) for name in HOSTILE for role in ("x", "w", "dy")}
    path = save(**tensors).rename(tmp_path / "<img src=x onerror=alert(1)>.safetensors")
    title = json.dumps(HOSTILE[0])
    study = (
        f"title = {title}\nschemes = 'fp8'\n[[input]]\npath = '{path}'\n[groups]\n{title} = '=*'"
    )
    (tmp_path / "s.toml").write_text(study)
    dump = save(**{name: tensor[::-1] for name, tensor in tensors.items()})
    for words in (
        ["analyze", path],
        ["layer", path],
        ["plan", path],
        ["study", "s.toml"],
        ["check", path, dump, "-smxfp4"],
    ):
        page = page_of(*words, status=int(words[0] == "check"))
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
        text = page.text_content("body")
        assert all(name in text for name in HOSTILE[:4])
        assert "\x1b" not in text
