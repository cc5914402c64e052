"""Our figures for the experiments of four papers."""

import fp4lab
import numpy as np
from pandas import DataFrame

from .product import Tables, Values, normal, recorded, run_study

# Mean squared errors on N(0, 1), times 1000: arXiv 2601.22813, table 1, and arXiv 2505.14669.
QUARTET = {
    "nvfp4": ("Quartet II", 9.0),
    "nvfp4:rule=4over6-mse": ("Quartet II", 7.6),
    "nvfp4:block=16x16": ("Quartet II", 12.4),
    "nvfp4:block=16x16,rule=4over6-mse": ("Quartet II", 12.4),
    "nvfp4:prescale=16/17,round=stochastic": ("Quartet II", 23.5),
    "that, then the better of 4 and 6": ("Quartet II", 17.5),
    "mxfp4:prescale=3/4": ("Quartet", 13.7),
    "mxfp4:prescale=3/4,round=stochastic": ("Quartet", 27.7),
}
# The crest factor below which integers win, by the theory of arXiv 2510.25602.
# With one exponent bit, a float's values are evenly spaced: e1m4 is a symmetric 6-bit integer.
PAIRS = {
    "MX, 8 bits": (7.55, 32, "mxfp8:rule=rceil", "mxint8:rule=rceil"),
    "MX, 6 bits": (1.96, 32, "mxfp6-e2m3:rule=rceil", "mxfp6-e2m3:rule=rceil,element=e1m4"),
    "MX, 4 bits": (2.04, 32, "mxfp4:rule=rceil", "mxfp4:rule=rceil,element=int4"),
    "NV, 4 bits": (2.39, 16, "nvfp4", "nvfp4:element=int4"),
}


def _stochastic_four_over_six(x: Values) -> float:
    """No scheme does this, since it is biased. Each block takes the better of two draws."""
    errors = [
        np.square(fp4lab.fake_quantize(x, f"nvfp4:round=stochastic,{keys}") - x)
        for keys in ("prescale=16/17", "prescale=32/51,seed=1")
    ]
    return float(np.min([error.reshape(-1, 16).mean(axis=1) for error in errors], axis=0).mean())


def _quartet() -> DataFrame:
    ours = DataFrame(run_study("published")["results"]).groupby("scheme").mse.mean().to_dict()
    ours["that, then the better of 4 and 6"] = _stochastic_four_over_six(normal(2048, 2048))
    return DataFrame(
        {"scheme": scheme, "paper": paper, "published": figure, "ours": 1000 * ours[scheme]}
        for scheme, (paper, figure) in QUARTET.items()
    )


def _by_crest_factor(values: Values, size: int, floats: str, integers: str) -> DataFrame:
    """Every block gets a power between 1 and 4, so that all roundings of its scale occur."""
    blocks: Values = values.reshape(-1, size)
    blocks = blocks[blocks.any(axis=1)]
    blocks = blocks / np.sqrt(np.square(blocks).mean(axis=1, keepdims=True))
    gain = 2 ** np.random.default_rng(1).random((len(blocks), 1), np.float32)
    table = DataFrame({"crest_factor": np.abs(blocks).max(axis=1).astype(float).round(1)})
    for kind, scheme in (("float", floats), ("integer", integers)):
        error = fp4lab.fake_quantize(blocks * gain, scheme) / gain - blocks
        table[kind] = np.square(error).mean(axis=1)
    bins = (
        table.groupby("crest_factor").filter(lambda rows: len(rows) >= 30).groupby("crest_factor")
    )
    return (-10 * np.log10(bins.mean())).add_suffix("_db").reset_index()


def _integers() -> DataFrame:
    real = np.concatenate([x.ravel() for role in ("w", "x", "dy") for x in recorded(role)])
    return DataFrame(
        {"input": source, "pair": pair, "published": figure, **row}
        for source, values in {"normal": normal(1 << 23), "recorded": real}.items()
        for pair, (figure, size, floats, integers) in PAIRS.items()
        for row in _by_crest_factor(values, size, floats, integers).to_dict("records")
    )


def _finer_blocks() -> DataFrame:
    weights = np.vstack([w / w.std() for w in recorded("w")])
    return DataFrame(
        {"input": source, "sigma": sigma, "scheme": row["scheme"], "sqnr_db": row["sqnr_db"]}
        for source, x in {"normal": normal(1024, 1024), "weights": weights}.items()
        for sigma in np.geomspace(0.004, 0.1, 57)
        for row in fp4lab.analyze(x * np.float32(sigma), "nvfp4:global=none,block={8,16}")
    )


def measure() -> Tables:
    return {"table": _quartet(), "integers": _integers(), "finer_blocks": _finer_blocks()}
