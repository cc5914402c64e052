# %% [markdown]
# # Where does the Hadamard transform help?
#
# The change in SQNR from a random Hadamard transform before quantizing: along the rows, and down
# the columns as in Wgrad. This is `fp4lab study studies/hadamard.toml`, on synthetic tensors and
# on those recorded from SmolLM2-135M.

# %%
import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown, display

plt.style.use(["tableau-colorblind10", {"figure.constrained_layout.use": True}])
table = pd.read_csv("table.csv", dtype={"rht": str, "signs": str}).query("input != 'all'")
keys = ["preset", "axis", "input"]
db = table[~table.scheme.str.contains("signs")].pivot(index=keys, columns="rht", values="sqnr_db")
gain = db[["2", "4", "8", "16", "32", "64", "128"]].sub(db.off, axis=0)
figure, axes = plt.subplots(2, 2, figsize=(11, 6), sharex=True, sharey=True)
for ((preset, axis), rows), plot in zip(gain.groupby(keys[:2]), axes.flat, strict=True):
    rows.droplevel(keys[:2]).T.plot(ax=plot, style=[f"-{m}" for m in "os^vDPX"], legend=False)
    plot.set(title=f"{preset}, axis={axis}", xlabel="Size of the transform", ylabel="Gain, dB")
    plot.grid(axis="y")
figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
figure.savefig("figure.png")

# %%
nv, mx = gain["16"]["nvfp4"], gain["32"]["mxfp4"]
signs = table[table.rht == "16"].pivot(index=keys, columns="signs", values="sqnr_db")
spread = signs.max(axis=1) - signs.min(axis=1)
worst = signs.loc["mxfp4", "col", "activations"]
assert nv.max() < 0.05
assert mx.min() > -0.05
assert spread.idxmax() == ("mxfp4", "col", "activations")
display(
    Markdown(f"""## Finding

- At the size of its block, the transform helps MXFP4 on heavy tails and outliers:
  {mx["row", "outlier-channels"]:+.1f} dB with outlier channels, {mx["row", "activations"]:+.1f} on
  activations and {mx["col", "gradients"]:+.1f} on Wgrad's gradients.
- At 16 it helps NVFP4 on none of these tensors: {nv["row", "outlier-channels"]:+.1f},
  {nv["row", "activations"]:+.1f} and {nv["col", "gradients"]:+.1f} dB on the same three. NVFP4's
  fine scale already fits a block's outlier closely, and the transform takes that away.
- On weights, which are nearly normal, it changes
  {gain.xs("weights", level="input").abs().max(axis=None):.1f} dB at most.
- Signs matter most on activations down the columns, where a channel keeps its sign from token to
  token. There MXFP4 has {worst["none"]:.1f} dB without signs, and {worst.drop("none").min():.1f} to
  {worst.max():.1f} with nine sign vectors. Along the rows, all lie within
  {spread.xs("row", level="axis").max():.1f} dB.

This agrees with MR-GPTQ (arXiv 2509.23202), where rotation hurts NVFP4 and often helps MXFP4. It
does not show the benefit that NVIDIA (arXiv 2509.25149) reports for NVFP4's Wgrad.
""")
)

# %% [markdown]
# ## Limits
#
# NVIDIA's evidence is the loss of a 12B model; ours is the SQNR of slices of a small one, rounded
# to nearest. SQNR hardly sees the small values that an outlier flushes to zero.
