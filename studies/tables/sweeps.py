"""The studies that one run of `fp4lab study` answers."""

from pandas import DataFrame

from .product import Tables, report, run_study


def _summary_with_keys(summary: list[dict[str, object]], keys: list[str]) -> DataFrame:
    """With a column for each of these keys of the schemes."""
    table = DataFrame(summary).rename(columns={"group": "input"})
    resolved = {
        scheme: {row["key"]: row["value"] for row in report("formats", scheme)["results"]}
        for scheme in table.scheme.unique()
    }
    table["preset"] = table.scheme.str.partition(":")[0]
    for key in keys:
        table[key] = [resolved[scheme].get(key) for scheme in table.scheme]
    return table


def blocks() -> Tables:
    found = run_study("blocks")
    return {
        "table": _summary_with_keys(found["summary"], ["block", "scale", "rule"]),
        "attribution": DataFrame(found["attribution"]).rename(columns={"group": "input"}),
    }


def hadamard() -> Tables:
    return {"table": _summary_with_keys(run_study("hadamard")["summary"], ["rht", "signs", "axis"])}


def tiles() -> Tables:
    columns = ["input", "layer", "recipe", "sqnr_db", "weight_mismatch"]
    return {"table": DataFrame(run_study("tiles")["results"])[columns]}
