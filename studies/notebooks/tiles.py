# %% [markdown]
# # What do 2D weight tiles cost, and what do they buy?
#
# Blocks run along the summed axis, which differs between the forward and the backward pass. So with
# 1D blocks the two passes see different weights. This is `fp4lab study studies/tiles.toml`, on
# normal layers and on six recorded from SmolLM2-135M.

# %%
import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown, display

plt.style.use(["tableau-colorblind10", {"figure.constrained_layout.use": True}])
table = pd.read_csv("table.csv")
db, mismatch = (
    table.pivot_table(index="recipe", columns="input", values=measure, sort=False)
    for measure in ("sqnr_db", "weight_mismatch")
)
weights_only = db.index.str.startswith("w=")
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), sharey=True)
db[weights_only].plot.barh(ax=left, legend=False, xlabel="SQNR of the output, dB", ylabel="")
(100 * mismatch[weights_only]).plot.barh(ax=right, xlabel="Mismatch between the passes, %")
figure.savefig("figure.png")

# %%
cost = db.loc["w=nvfp4"] - db.loc["w=nvfp4:block=16x16"]
real, apart = db.recorded, mismatch.recorded
with_x = real["fprop=nvfp4,dgrad.w=nvfp4,wgrad.x=nvfp4"] - real["x=nvfp4,w=nvfp4:block=16x16"]
assert (apart[apart.index.str.contains(r"\dx\d")] == 0).all()
display(
    Markdown(f"""## Finding

- With 1x16 blocks, the weights of the two passes differ by {apart["w=nvfp4"]:.0%} of their norm.
  With square tiles they are the same.
- For that, 16x16 tiles cost the output {cost["recorded"]:.1f} dB on the recorded layers and
  {cost["normal"]:.1f} on normal ones. With the activations in NVFP4 too, the recorded layers lose
  {with_x:.1f} dB.
- Tiles of 4x4 have as many scales as 1x16 and no mismatch, and cost
  {real["w=nvfp4"] - real["w=nvfp4:block=4x4"]:.1f} dB. Tensor cores cannot use them.
- MXFP4's mismatch is {apart["w=mxfp4:rule=rceil"]:.0%}, since a power-of-two scale is often the
  same in both directions.
""")
)

# %% [markdown]
# ## Limits
#
# This shows the price and the mismatch, and not which matters more to training. NVIDIA
# (arXiv 2509.25149) finds that 16x16 tiles train better than 1x16 in spite of the price.
