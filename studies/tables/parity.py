"""Training runs under each recipe. They resume from build-studies/pretraining."""

import os
from pathlib import Path

import numpy as np
import pandas
from pretraining.arms import ABLATIONS, MAIN
from pretraining.report import make_report
from pretraining.runner import plan_runs, train_runs
from pretraining.settings import Settings
from pretraining.sizes import Sizes
from pretraining.text import Batching, text_task, tiny_shakespeare
from pretraining.verdicts import judge

from .product import STUDIES, Tables

CHECKPOINTS = STUDIES.parent / "build-studies" / "pretraining"


def measure(text: Path | None) -> Tables:
    transformer, hybrid = (
        text_task(text or tiny_shakespeare(), model, Sizes(), Batching())
        for model in ("transformer", "hybrid")
    )
    settings = Settings()
    runs = [
        *plan_runs(hybrid, ["bf16", "te_nvfp4", "mxfp4"], range(3), settings, CHECKPOINTS),
        *plan_runs(transformer, MAIN + ABLATIONS, range(3), settings, CHECKPOINTS),
        *plan_runs(transformer, MAIN, range(3, 5), settings, CHECKPOINTS),
    ]
    report = make_report(train_runs(runs, jobs=os.cpu_count() or 1), "bf16")
    finals = report.finals
    against_fp8 = judge(finals[finals.model == "transformer"], "fp8", ruler="bf16")
    noise = report.noise.set_index(["model", "recipe", "step", "layer"])[["wgrad", "total"]]
    over_seeds = np.exp(np.log(noise).groupby(noise.index.names, sort=False).mean())
    return {
        "runs": report.runs,
        "finals": report.finals,
        "verdicts": pandas.concat(
            [report.verdicts, against_fp8, judge(finals, "te_nvfp4", "bf16")]
        ),
        "noise": over_seeds.round(2).reset_index(),
    }
