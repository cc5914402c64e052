"""The counts of passes in the checkpoints of Transformers' Trainer, whose safetensors drop them."""

from typing import Any

from transformers.trainer import DEFAULT_CALLBACKS
from transformers.trainer_callback import TrainerCallback

from ._linear import emulations


class Fp4labSteps(TrainerCallback):
    """Keeps them in `trainer_state.json`, and does nothing for a model that is not converted."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        saved = state.stateful_callbacks.get(type(self).__name__, {}).get("steps", {})
        for _, layer in emulations(context["model"]) if saved else ():
            layer.step = saved.get(layer.name, layer.step)

    def on_step_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        steps: dict[str, int] = {}
        for _, layer in emulations(context["model"]):
            steps[layer.name] = max(layer.step, steps.get(layer.name, 0))
        if steps:
            state.stateful_callbacks[type(self).__name__] = {"steps": steps}


DEFAULT_CALLBACKS.append(Fp4labSteps)
