"""A comparison's picture: the losses, their gaps, and gradient-to-noise."""

import math

import matplotlib
from matplotlib.figure import Figure
from pandas import DataFrame

from .files import printable

# From "FP4 All the Way" (arXiv 2505.19115).
STALLING_RATIO = math.sqrt(3)


def draw_curves(runs: DataFrame, noise: DataFrame, verdicts: DataFrame) -> Figure:
    """Lines are means over the seeds, and bands their range."""
    baseline = verdicts.baseline.iloc[0]

    def by_step(recipe: str) -> DataFrame:
        trained = runs[(runs.recipe == recipe) & (runs.step > 0)]
        return trained.pivot(index="step", columns="seed", values="val_loss")

    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(13, 4.2), layout="constrained")
        losses, gaps, ratios = figure.subplots(1, 3, sharex=True)
        for number, recipe in enumerate([baseline, *verdicts.recipe]):
            color, style = f"C{number}", "-" if number < 10 else "--"
            loss = by_step(recipe)
            losses.plot(loss.mean(axis=1), style, color=color, label=f" {printable(recipe)}")
            gap = (loss - by_step(baseline)).dropna(how="all")
            gaps.plot(gap.mean(axis=1), style, color=color)
            gaps.fill_between(gap.index, gap.min(axis=1), gap.max(axis=1), color=color, alpha=0.15)
            ratio = noise[noise.recipe == recipe].groupby("step").total.median()
            ratios.plot(ratio, style, color=color)
        ratios.axhline(STALLING_RATIO, color="gray", linestyle=":")
        losses.set(xlabel="Step", ylabel="Validation loss, nats")
        gaps.set(xlabel="Step", ylabel=f"Above {printable(baseline)}, nats")
        ratios.set(xlabel="Step", ylabel="Gradient-to-noise, median layer", yscale="log")
        losses.legend()
    return figure
