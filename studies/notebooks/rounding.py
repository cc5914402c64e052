# %% [markdown]
# # Stochastic rounding or nearest?
#
# One gradient is quantized to NVFP4 at each of 1,024 steps, and the results are averaged, as an
# optimizer would add them. The figure is for six gradients recorded from SmolLM2-135M; the tables
# also have a normal tensor.

# %%
import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown, display

plt.style.use(["tableau-colorblind10", {"figure.constrained_layout.use": True}])
table = pd.read_csv("table.csv").query("input == 'gradients'")
small = pd.read_csv("small_values.csv").query("input == 'gradients'")
error = table.pivot_table(index="steps", columns="rounding", values="error")
kept = small.pivot_table(index="size", columns="rounding", values="kept")
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4))
error.plot(ax=left, loglog=True, style=["-o", "-s", "--^"])
left.set(xlabel="Steps", ylabel="Squared error of the mean, relative")
kept.plot(ax=right, logx=True, style=["-o", "-s", "--^"], legend=False)
right.set(xlabel="Size, as a share of the block's maximum", ylabel="Share that arrives")
figure.savefig("figure.png")

# %%
shrink = table[table.steps == 1024].groupby("rounding").shrink.mean()
roomy = "stochastic, 16/17 headroom"
tiny = kept[kept.index <= 1 / 32]
assert (tiny.nearest == 0).all()
assert abs(shrink[roomy]) < 0.0005
display(
    Markdown(f"""## Finding

- In one step, stochastic rounding has {error.stochastic[1] / error.nearest[1]:.1f} times the
  squared error of nearest. Its error averages out and nearest's does not, so it is ahead by
  step {(error.stochastic < error.nearest).idxmax()}.
- Under nearest, a value below 1/32 of its block's maximum never arrives. Under stochastic
  rounding {tiny.stochastic.mean():.0%} of it does.
- Stochastic rounding with NVFP4's usual scales is still biased. A scale that is rounded down
  clips its block's maximum, which shrinks the sum by {shrink["stochastic"]:.2%}, against
  {shrink["nearest"]:.2%} under nearest.
- Quartet II's headroom of 16/17 removes that bias, for
  {error[roomy][1] / error.stochastic[1]:.1f} times the squared error in one step.
""")
)

# %% [markdown]
# ## Limits
#
# A gradient that never changes is the worst case for nearest. A real one has noise of its own,
# which averages out part of nearest's error too.
