"""From the final losses of paired runs to a verdict."""

import math
from dataclasses import dataclass
from typing import Any

from pandas import DataFrame, Series
from scipy import optimize, stats

CONFIDENCE = 0.95
POWER = 0.8
SHORTER = 2 / 3


def shorter_name(baseline: str) -> str:
    return f"{baseline}_shorter"


@dataclass(frozen=True)
class Gap:
    mean: float
    margin: float
    """Half of Student's interval."""
    smallest_visible: float
    """The true gap that would be called worse four times in five, given this scatter."""


def paired_gap(differences: Series) -> Gap:
    count = len(differences)
    if count < 2:
        return Gap(differences.mean(), math.nan, math.nan)
    critical = stats.t.ppf((1 + CONFIDENCE) / 2, count - 1)
    shift = optimize.brentq(
        lambda shift: stats.nct.sf(critical, count - 1, shift) - POWER, 0, 2 * critical
    )
    return Gap(differences.mean(), critical * differences.sem(), shift * differences.sem())


def _losses(finals: DataFrame, recipe: str) -> Series:
    """By seed, without the runs that diverged."""
    return finals[(finals.recipe == recipe) & ~finals.diverged].set_index("seed").val_loss


def _worth_of_tokens(finals: DataFrame, baseline: str) -> tuple[float, float]:
    """The loss that the baseline gains on its shorter run, and the log of their tokens' ratio.

    Crossing two curves instead would credit the tokens with the drop that the rate's decay gives.
    """
    shorter = shorter_name(baseline)
    gain = paired_gap((_losses(finals, shorter) - _losses(finals, baseline)).dropna())
    if not gain.mean > gain.margin:
        return math.nan, math.nan
    tokens = finals[~finals.diverged].groupby("recipe").tokens.mean()
    return gain.mean, math.log(tokens[baseline] / tokens[shorter])


def _judge(finals: DataFrame, recipe: str, baseline: str, ruler: str) -> dict[str, Any]:
    runs, losses = finals[finals.recipe == recipe], _losses(finals, recipe)
    differences = (losses - _losses(finals, baseline)).dropna()
    gap = paired_gap(differences)
    low, high = gap.mean - gap.margin, gap.mean + gap.margin
    gain, log_ratio = _worth_of_tokens(finals, ruler)

    def extra_tokens(nats: float) -> float:
        return math.expm1(min(nats / gain * log_ratio, 700))

    verdict, note = "worse" if low > 0 else "within noise", ""
    if runs.diverged.any():
        verdict, note = "diverged", f"on {runs.diverged.sum()} of {len(runs)} seeds"
    elif len(differences) < 2:
        verdict, note = "", "no verdict, since the baseline diverged"
    elif high < 0:
        note = "not worse: its loss is lower, by more than the noise"
    elif math.isnan(gain):
        note = "no estimate of tokens, since more of them did not clearly help the baseline"
    elif gap.mean > gain:
        note = "the tokens are extrapolated beyond the baseline's shorter run"
    return {
        "recipe": recipe,
        "baseline": baseline,
        "seeds": len(differences),
        "val_loss": losses.mean(),
        "gap": gap.mean,
        "gap_low": low,
        "gap_high": high,
        "smallest_visible_gap": gap.smallest_visible,
        "extra_tokens": extra_tokens(gap.mean),
        "extra_tokens_low": extra_tokens(low),
        "extra_tokens_high": extra_tokens(high),
        "verdict": verdict,
        "note": note,
    }


def judge(finals: DataFrame, baseline: str, ruler: str | None = None) -> DataFrame:
    """A row for each model and other recipe. `ruler` has the shorter run, if not the baseline."""
    ruler = ruler or baseline
    return DataFrame(
        {"model": model, **_judge(runs, recipe, baseline, ruler)}
        for model, runs in finals.groupby("model", sort=False)
        for recipe in runs.recipe.unique()
        if recipe not in (baseline, shorter_name(ruler))
    )
