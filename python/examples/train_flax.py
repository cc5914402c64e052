"""Trains a small Flax model to imitate another, in BF16 and under NVIDIA's NVFP4 recipe."""

import functools
from typing import Any

import flax.linen as nn
import fp4lab.jax
import jax
import optax


def network(**options: Any) -> Any:
    return nn.Sequential([nn.Dense(128, **options), nn.gelu, nn.Dense(32, **options)])


def train(recipe: str, steps: int) -> list[float]:
    teacher = network()
    student = network(dot_general=functools.partial(fp4lab.jax.dot_general, recipe=recipe))
    optimizer = optax.adam(3e-3)

    def batch(step: Any) -> Any:
        return jax.random.normal(jax.random.key(step), (128, 64))

    truth = teacher.init(jax.random.key(1), batch(0))

    def loss(parameters: Any, x: Any) -> Any:
        return optax.squared_error(student.apply(parameters, x), teacher.apply(truth, x)).mean()

    def update(carried: Any, step: Any) -> tuple[Any, Any]:
        parameters, state = carried
        value, gradients = jax.value_and_grad(loss)(parameters, batch(step))
        changes, state = optimizer.update(gradients, state)
        return (optax.apply_updates(parameters, changes), state), value

    start = student.init(jax.random.key(2), batch(0))
    _, losses = jax.lax.scan(update, (start, optimizer.init(start)), jax.numpy.arange(steps))
    return [float(value) for value in losses.tolist()]


if __name__ == "__main__":
    for name in ("bf16", "te_nvfp4"):
        history = train(name, 500)
        print(f"{name}: the loss falls from {history[0]:.3f} to {sum(history[-20:]) / 20:.3f}")
