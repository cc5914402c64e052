"""The parity runner's statistics, against calculations by hand and by simulation."""

import math

import numpy as np
import pandas
import pytest

pytest.importorskip("torch")
pytest.importorskip("matplotlib")

from pretraining.verdicts import judge, paired_gap

BASELINE = np.array([2.0, 2.5, 3.0])
T_FOR_THREE = 4.302653


def verdict_of(losses, shorter=BASELINE + 0.1, baseline=BASELINE):
    runs = [("base", 300, baseline), ("base_shorter", 200, shorter), ("other", 300, losses)]
    finals = pandas.DataFrame(
        ("model", recipe, seed, tokens, loss, math.isnan(loss))
        for recipe, tokens, by_seed in runs
        for seed, loss in enumerate(by_seed)
    ).set_axis(["model", "recipe", "seed", "tokens", "val_loss", "diverged"], axis=1)
    (row,) = judge(finals.sample(frac=1, random_state=0), "base").itertuples()
    return row


@pytest.mark.parametrize(
    ("gap", "verdict", "note"),
    [(0.025, "worse", ""), (0.024, "within noise", ""), (-0.025, "within noise", "not worse")],
)
def test_the_interval_is_students_on_the_paired_differences(gap, verdict, note):
    row = verdict_of(BASELINE + gap + [-0.01, 0, 0.01])
    margin = T_FOR_THREE * 0.01 / math.sqrt(3)  # 0.02484
    assert (row.gap_low, row.gap_high) == pytest.approx((gap - margin, gap + margin), abs=1e-7)
    assert (row.verdict, row.note.split(":")[0]) == (verdict, note)


@pytest.mark.parametrize("seeds", [2, 3, 5, 30])
def test_the_smallest_visible_gap_is_seen_four_times_in_five(seeds):
    sample = pandas.Series(np.arange(seeds))
    gap = paired_gap(sample / sample.std())
    trials = np.random.default_rng(0).normal(gap.smallest_visible, 1, (20_000, seeds))
    seen = trials.mean(1) > gap.margin * trials.std(1, ddof=1)
    assert seen.mean() == pytest.approx(0.8, abs=0.01)


def test_extra_tokens_recover_a_known_handicap():
    def loss(tokens):
        return BASELINE - 0.3 * math.log(tokens)

    assert verdict_of(loss(300 / 1.36), loss(200), loss(300)).extra_tokens == pytest.approx(0.36)
    assert "extrapolated" in verdict_of(loss(100), loss(200), loss(300)).note
    flat = verdict_of(BASELINE + 0.1, shorter=BASELINE + np.array([-0.1, 0.1, 0.1]))
    assert (flat.verdict, math.isnan(flat.extra_tokens)) == ("worse", True)


def test_one_divergent_seed_decides_and_a_divergent_baseline_does_not():
    lost = np.array([math.nan, 0, 0])
    assert verdict_of(BASELINE + lost).verdict == "diverged"
    assert verdict_of(BASELINE + 0.05, baseline=BASELINE + lost).seeds == 2
    assert verdict_of(BASELINE, baseline=BASELINE + lost + lost[::-1]).verdict == ""
