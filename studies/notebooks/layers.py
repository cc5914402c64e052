# %% [markdown]
# # Which layers suffer, and does `plan` spare the right ones?
#
# All 210 linear layers of SmolLM2-135M-Instruct under `te_nvfp4`, with some left unquantized.
# `fp4lab plan` chose from one recorded window of 256 tokens of Shakespeare. The perplexity is over
# 24 other windows, and whiskers are 95% intervals of the difference from keeping the last layers.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import Markdown, display

plt.style.use(["tableau-colorblind10", {"figure.constrained_layout.use": True}])
layers, table = pd.read_csv("layers.csv"), pd.read_csv("table.csv")
layers["y_db"] = -10 * np.log10(layers.damage_y)
loss = table.pivot(index="window", columns="spared", values="loss")
share = table.groupby("spared").share.first()
gap = loss.sub(loss["the last"], axis=0)
margin = 2.069 * gap.sem()  # Student's t with 23 degrees of freedom
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5))
by_depth = layers.pivot(index="block", columns="kind", values="y_db")
by_depth.plot(ax=left, style=[f"-{m}" for m in "os^vDPX"], markersize=4, linewidth=0.7)
left.set(xlabel="Block", ylabel="SQNR of the output, dB", ylim=(10, 36))
left.legend(ncols=4, fontsize="small", loc="upper center")
order = gap.mean().sort_values().index
labels = [f"{name} ({share[name]:.0%})" for name in order]
right.barh(labels, gap.mean()[order], xerr=margin[order])
right.set(xlabel="Loss above keeping the last, nats", ylabel="Spared (share of the work)")
figure.savefig("figure.png")

# %%
perplexity = np.exp(loss.mean())
db = layers.groupby("kind").y_db.mean()
noise = layers.set_index("layer").damage_loss.nlargest(2)
worst = " and ".join(f"`{name.removeprefix('model.')}`" for name in noise.index)
saved = loss["none"].mean() - loss.mean()
attention, mlps = "all of attention", "all MLPs"
for damage, sign in (("loss", -1), ("products", -1), ("y", 1)):
    assert sign * gap[f"plan --damage {damage}"].mean() > margin[f"plan --damage {damage}"]
assert -gap["plan without dy"].mean() > margin["plan without dy"]
assert saved[mlps] > saved[attention]
assert saved[attention] / share[attention] > saved[mlps] / share[mlps]
display(
    Markdown(f"""## Finding

- The noisiest outputs are those of `{db.idxmin()}`, with {db.min():.1f} dB, and the cleanest those
  of `{db.idxmax()}`, with {db.max():.1f}. But the most noise reaches the loss from {worst}.
- Quantizing everything raises the perplexity from {perplexity["all"]:.1f} to
  {perplexity["none"]:.1f}. Sparing the MLPs wins back {saved[mlps]:.2f} nats, and sparing attention
  {saved[attention]:.2f}. The MLPs do more harm in all, and attention more for its work.
- **`plan` beats keeping the last layers** for the same 15% of the work. The perplexity is
  {perplexity["the last"]:.1f} with the last, {perplexity["plan --damage loss"]:.1f} with its
  default, `--damage loss`, and {perplexity["plan --damage products"]:.1f} with `products`.
- Ranking by the output's error alone is worse than keeping the last:
  {perplexity["plan --damage y"]:.1f}. So without gradients `plan` keeps the first and the last,
  which gives {perplexity["plan without dy"]:.1f}.
""")
)

# %% [markdown]
# ## Limits
#
# This is the forward pass of one small model that was trained without quantization, on one text.
# NVIDIA's advice to keep the last layers is about training, which this does not test.
