"""The README's figure: the first row of maps in the demo's report, as an SVG file."""

import re
import subprocess
from pathlib import Path


def write_readme_figure(sample: Path, output: Path) -> None:
    command = ["fp4lab", "analyze", str(sample), "--html", "-"]
    page = subprocess.run(command, stdout=subprocess.PIPE, check=True, encoding="utf-8").stdout
    style = page.partition("<style>")[2].partition("</style>")[0]
    row = page.partition("<h2>Error per block")[2].partition("</div>")[0]
    maps = re.findall(r"<figure><svg(.*?)</figure>", row, re.DOTALL)
    width, height = map(int, re.findall(r'width="(\d+)" height="(\d+)"', maps[0])[0])
    output.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width * len(maps)}" height="{height}">\n'
        f"<style>{style}svg {{ background: var(--paper); }}</style>\n"
        + "".join(f'<svg x="{width * i}"{rest}\n' for i, rest in enumerate(maps))
        + "</svg>\n",
        encoding="utf-8",
    )
