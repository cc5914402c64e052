"""The files in digests/: a library's version, and then a row of digests for each of its cases."""

import csv
import hashlib
from pathlib import Path

FOLDER = Path(__file__).with_name("digests")
SEED = 0


def digest(*arrays):
    """64 bits of the SHA-256 of the arrays' bytes, row by row."""
    data = b"".join(array.tobytes() for array in arrays if array is not None)
    return hashlib.sha256(data).hexdigest()[:16]


def read(library):
    """The version, and for each case the digests of its `input` and of the parts of its output."""
    title, *lines = (FOLDER / f"{library}.tsv").read_text().splitlines()
    rows = {
        row["case"]: {part: text for part, text in row.items() if part != "case" and text != "-"}
        for row in csv.DictReader(lines, delimiter="\t")
    }
    return title.split()[2], rows


def write(library, version, torch_version, rows):
    parts = dict.fromkeys(part for row in rows.values() for part in row)
    with (FOLDER / f"{library}.tsv").open("w") as file:
        file.write(
            f"# {library} {version} with torch {torch_version}, written by scripts/peer-digests\n"
        )
        table = csv.DictWriter(file, ["case", *parts], "-", delimiter="\t", lineterminator="\n")
        table.writeheader()
        table.writerows({"case": case, **row} for case, row in rows.items())
