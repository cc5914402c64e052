# %% [markdown]
# # Do published figures hold?
#
# Three results beside ours: the errors on N(0, 1) in Quartet II (arXiv 2601.22813) and Quartet
# (2505.14669); the crest factors below which integers beat floats (2510.25602); and the deviation
# below which blocks of 8 are worse than blocks of 16 (2601.19026).

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import Markdown, display

plt.style.use(["tableau-colorblind10", {"figure.constrained_layout.use": True}])
table = pd.read_csv("table.csv")  # mean squared errors, times 1000
table["off by %"] = 100 * (table.ours / table.published - 1)
display(table.round(2))

# %%
integers = pd.read_csv("integers.csv").eval("lead = integer_db - float_db")
lead = integers.pivot(index="crest_factor", columns=["input", "pair"], values="lead")
theory = integers.groupby("pair").published.first()
finer = pd.read_csv("finer_blocks.csv").pivot_table("sqnr_db", "sigma", ["scheme", "input"])
gain = finer["nvfp4:block=8,global=none"] - finer["nvfp4:global=none"]
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4))
for pair, mark in zip(theory.index, "os^v", strict=True):
    (line,) = left.plot(lead["recorded", pair], marker=mark, markersize=4, label=pair)
    left.axvline(theory[pair], color=line.get_color(), linestyle=":")
left.set(xlabel="Crest factor of a recorded block (dotted: published)", ylabel="Integers' lead, dB")
gain.plot(ax=right, logx=True, style=["-", "--"])
right.axvline(0.02, color="k", linestyle=":")
right.set(xlabel="Deviation (dotted: published)", ylabel="Gain of blocks of 8 on 16, dB")
for plot in (left, right):
    plot.axhline(0, color="k", linewidth=0.5)
    plot.legend()
figure.savefig("figure.png")


# %%
def crossing(curve: pd.Series) -> float:
    """Where it first changes its sign, by linear interpolation."""
    x, y = curve.dropna().index.to_numpy(), curve.dropna().to_numpy()
    i = np.flatnonzero(y[:-1] * y[1:] <= 0)[0]
    return float(x[i] + (x[i + 1] - x[i]) * y[i] / (y[i] - y[i + 1]))


crests = "; ".join(
    f"{crossing(lead['normal', pair]):.2f} and {crossing(lead['recorded', pair]):.2f} against "
    f"{theory[pair]} for {pair}"
    for pair in ("MX, 6 bits", "NV, 4 bits", "MX, 4 bits")
)
off = table.groupby("paper")["off by %"].agg(lambda values: values.abs().max())
assert lead["recorded", "MX, 8 bits"].min() > 0
assert crossing(lead["normal", "MX, 4 bits"]) < 0.9 * theory["MX, 4 bits"]
assert abs(crossing(gain["normal"]) - 0.02) < 0.002
display(
    Markdown(f"""## Finding

- Quartet II's six figures hold to within {off["Quartet II"]:.1f}%. Ours are up to
  {off["Quartet"]:.1f}% above Quartet's two, and **we have not found why**.
- Integers win below these crest factors, on normal and on recorded blocks: {crests}.
  **The last disagrees** with the paper's theory by over a tenth.
- Its crossover for 8 bits, 7.55, cannot be tested: a block of 32 has a crest factor of 5.66 at
  most. MXINT8 leads at every one, by {lead["recorded", "MX, 8 bits"].min():.1f} dB or more.
- Without a tensor scale, blocks of 8 are worse than blocks of 16 below a deviation of
  {crossing(gain["normal"]):.4f} on normal values and {crossing(gain["weights"]):.4f} on rescaled
  weights, which agrees with the published 0.02.
""")
)

# %% [markdown]
# ## Limits
#
# The published crossovers of integers come from a theory with a fixed overhead of 1.5 for the
# power-of-two scale; ours are measured, with scales rounded up. We know the figure 0.02 from
# accounts of that paper. Stochastic rounding with 4over6 is no scheme of fp4lab's, since it is
# biased, so that row is put together from two. Quartet II's MS-EDEN is not reproduced.
