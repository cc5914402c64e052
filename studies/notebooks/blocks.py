# %% [markdown]
# # NVFP4 or MXFP4, and with which blocks?
#
# Fifty schemes on four synthetic tensors and on 18 recorded from SmolLM2-135M, from
# `fp4lab study studies/blocks.toml`. SQNR is the mean over the tensors; 6 dB halves the error.

# %%
import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown, display

plt.style.use(["tableau-colorblind10", {"figure.constrained_layout.use": True}])
table, shares = pd.read_csv("table.csv"), pd.read_csv("attribution.csv")
mean = table[table.input == "all"]
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5))
for ((preset, rule), rows), mark in zip(
    mean[mean.scale.isin(["e4m3", "e8m0"])].groupby(["preset", "rule"]), "os^vDPX*", strict=True
):
    left.plot(rows.bits_per_value, rows.sqnr_db, marker=mark, label=f"{preset}, {rule}")
left.set(xlabel="Bits per value (blocks of 128, 64, 32, 16 and 8)", ylabel="SQNR, dB")
left.legend(ncols=2, title="Format and scale rule", fontsize="small")
gains = shares[shares.input != "all"].pivot(index="input", columns="choice", values="gain_db")
names = {"block": "block size", "global": "tensor scale", "rule": "rule", "scale": "scale format"}
gains.rename(columns=names).plot.barh(ax=right, stacked=True)
right.set(xlabel="Gain from MXFP4 to NVFP4, dB", ylabel="")
figure.savefig("figure.png")

# %%
db = mean.set_index("scheme").sqnr_db
gap = gains.sum(axis=1)
best_mx = db[db.index.str.startswith("mxfp4")].max()
assert (gains.drop("gradients").idxmax(axis=1) == "scale").all()
assert db["nvfp4:block=32"] > best_mx
assert abs(db["nvfp4:scale=ue5m3"] - db["nvfp4"]) < 0.01
display(
    Markdown(f"""## Finding

- NVFP4 gains {gap["weights"]:.1f} dB on MXFP4 on weights, {gap["gradients"]:.1f} on gradients and
  {gap["activations"]:.1f} on activations.
- On every input but gradients, the scale format is the largest cause, and not the smaller block.
  With MXFP4's own blocks of 32 and 4.25 bits, NVFP4 has {db["nvfp4:block=32"]:.1f} dB, and the best
  MXFP4 of any size {best_mx:.1f}.
- Gradients are so small that an E4M3 scale underflows without the tensor scale. That is why the
  two get {gains.scale["gradients"]:+.1f} and {gains["global"]["gradients"]:+.1f} dB there, which
  tips the mean over all tensors toward the tensor scale too: read their sum.
- Halving the block from 16 to 8 gains NVFP4 {db["nvfp4:block=8"] - db["nvfp4"]:.1f} dB, and MXFP4
  under `floor` {db["mxfp4:block=8"] - db["mxfp4:block=16"]:.1f}.
- At no cost in bits, `rule=best` gains NVFP4 {db["nvfp4:rule=best"] - db["nvfp4"]:.1f} dB and
  4over6 {db["nvfp4:rule=4over6-mse"] - db["nvfp4"]:.1f}. With a tensor scale, UE5M3 scales gain
  nothing, and FP32 scales {db["nvfp4:scale=fp32,global=none"] - db["nvfp4"]:.1f} dB.
""")
)

# %% [markdown]
# ## Limits
#
# The recorded tensors are slices of six layers of one small model. A tensor's SQNR is not a
# model's accuracy. Blackwell multiplies FP4 in blocks of 16 or 32, or of a multiple if the kernel
# repeats each scale, and with E4M3 or E8M0 scales only.
