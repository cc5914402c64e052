"""The passes of an evaluation, and what they found."""

import contextlib
import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..._names import keys_of
from .._calibration.tokens import usual_tokens
from .._linear import Emulated, inner_emulations
from .._selection import Layers
from .candidates import NEAREST, Candidate
from .emulation import Emulation, calibrate, emulation_of, needs_calibration
from .methods import first_half, run_methods
from .operands import Operands
from .scores import Reference, Score, compare_pairs, perplexity
from .sensitivity import layer_costs
from .sequences import (
    Batch,
    TokenSequence,
    in_eval_mode,
    logits_of,
    sequences_of,
    task_of,
    token_count,
)
from .size import Sizes

TOKENS_FOR_LAYERS = 1024
_FEWEST_TO_CALIBRATE = 256  # tokens; with fewer, the scales clip much of the other text
_FEWEST_TO_LEARN = 1024
LAYER_PASS = "KL per layer"


@dataclass(frozen=True)
class Procedure:
    calibration: Sequence[Batch | TokenSequence] = ()
    is_calibrated: bool = False  # activations' tensor scales; otherwise they are per token
    per_layer: bool = False
    on_pass: Callable[[str], None] = lambda _name: None  # after each pass over a sequence
    on_method: Callable[[str, float], None] = lambda _label, _done: None  # in calibrations
    tokens: int | None = None  # that a method takes from the batches, without `calibration`


def require_original(model: torch.nn.Module) -> None:
    if any(isinstance(each, Emulated) or inner_emulations(each) for each in model.modules()):
        raise ValueError("the model is converted; give the original, and the schemes beside it")
    if getattr(model, "hf_quantizer", None) is not None:
        raise ValueError("the model is quantized; give the original, and this as `checkpoint`")


def _activations_of(emulation: Emulation) -> dict[str, str | None]:
    asked = {own.activations for own in emulation.candidate.layers.values() if own.activations}
    run = [keys_of(own.activations) for own in emulation.run.values() if own.activations]
    scales = {"calibrated" for keys in run if "amax" in keys} | {
        "per token" for keys in run if "row" in (keys.get("block"), keys["global"])
    }
    checkpoint = emulation.candidate.checkpoint
    if checkpoint and asked and asked <= set(checkpoint.activations.values()):
        asked = checkpoint.declared
    return {
        "activations": " and ".join(sorted(asked)) or None,
        "activation_scales": " and ".join(sorted(scales)) or None,
    }


def _kv_bits(emulation: Emulation) -> float | None:
    attention = emulation.candidate.attention
    if attention is None:
        return None
    config = emulation.model.config.get_text_config()
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return attention.kv_bits_per_value(width, emulation.attention_scales is not None)


def _description(emulation: Emulation) -> dict[str, Any]:
    candidate = emulation.candidate
    head = candidate.layers.get(emulation.ends.head or "")
    settings = {
        **{key: candidate.settings.get(key) for key in ("weights", "plan", "checkpoint")},
        **_activations_of(emulation),
        **{key: candidate.settings.get(key) for key in ("kv", "attention")},
        "embedding": candidate.embedding,
        "head": head and head.weights,
        "method": None if candidate.checkpoint or not candidate.layers else candidate.method,
    }
    return {
        "name": candidate.name,
        "settings": settings,
        "kv_bits_per_value": _kv_bits(emulation),
        "layer_kl": [],
    }


def _calibrated(
    model: torch.nn.Module,
    emulations: list[Emulation],
    sequences: Iterator[TokenSequence],
    procedure: Procedure,
) -> tuple[Iterator[TokenSequence], list[str]]:
    """Gives what is left to score, and the notes.

    Text that is scored is never used, or a token would depend on later ones.
    """
    needy = [each for each in emulations if needs_calibration(each, procedure.is_calibrated)]
    learners = [each for each in emulations if each.candidate.method != NEAREST]
    notes = []
    sample = list(sequences_of(model, procedure.calibration if needy or learners else ()))
    if learners and not sample:
        sample, sequences = first_half(sequences, procedure.tokens or usual_tokens(model))
        notes.append(
            f"without `calibration`, the first {token_count(sample)} tokens calibrate and are not "
            "scored"
        )
    if needy and not sample:
        sample = list(itertools.islice(sequences, 1))
        notes.append(
            "without `calibration`, the first sequence calibrates the scales and is not scored"
        )
    notes += run_methods(model, learners, sample, procedure.on_method)
    if needy and sample:
        calibrate(needy, lambda: sample, procedure.is_calibrated)
    if (
        0
        < (tokens := token_count(sample))
        < (_FEWEST_TO_LEARN if learners else _FEWEST_TO_CALIBRATE)
    ):
        notes.append(
            f"only {tokens} tokens calibrate the {'weights' if learners else 'scales'}, so KL may "
            "be too high; give `calibration` more text"
        )
    return sequences, notes


def _with_progress(sample: list[TokenSequence], procedure: Procedure) -> Iterator[TokenSequence]:
    for sequence in sample:
        yield sequence
        procedure.on_pass(LAYER_PASS)


def _add_layer_kl(
    results: list[dict[str, Any]],
    emulations: list[Emulation],
    sample: Iterable[TokenSequence],
    operands: Operands,
) -> list[str]:
    """Gives the layers. A checkpoint or a method gets none: its layers make up for one another."""
    own = {
        at: each
        for at, each in enumerate(emulations)
        if each.run and not each.candidate.checkpoint and each.candidate.method == NEAREST
    }
    if not own:
        return []
    first = next(iter(own.values()))
    costs = layer_costs(first.model, sample, [each.run for each in own.values()], operands)
    names = [name for name in first.layers.all if any(name in each for each in costs)]
    for at, each in zip(own, costs, strict=True):
        results[at]["layer_kl"] = [each.get(name, 0.0) for name in names]
    return names


def measure(
    model: torch.nn.Module,
    batches: Iterable[Batch | TokenSequence],
    candidates: Sequence[Candidate],
    procedure: Procedure,
) -> dict[str, Any]:
    """Reads `batches` once. The reference and then each candidate take one sequence at a time.

    The result is what the core's `read_evaluation` takes.
    """
    require_original(model)
    layers = Layers(model)
    emulations = [emulation_of(each, model, layers) for each in candidates]
    sizes = Sizes(model, layers)
    for each in emulations:
        sizes.of(each.candidate)  # which refuses a scheme that does not fit
    checkpoints = [each.checkpoint for each in candidates if each.checkpoint]
    notes = list(dict.fromkeys(note for each in checkpoints for note in each.notes))

    operands = Operands()
    sample: list[TokenSequence] = []
    count, tokens, loss = 0, 0, 0.0
    with contextlib.ExitStack() as undo:
        for context in (torch.inference_mode(False), torch.no_grad(), in_eval_mode(model)):
            undo.enter_context(context)
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="fp4lab-")))
        scores = [Score(folder / str(at)) for at in range(len(candidates))]
        sequences, more = _calibrated(model, emulations, sequences_of(model, batches), procedure)
        notes += more
        candidate_sizes = [sizes.of(each.candidate, each.calibrated.changed) for each in emulations]
        for operands.sequence, sequence in enumerate(sequences):
            reference = Reference(logits_of(model, sequence), sequence.targets)
            if math.isnan(reference.loss):
                raise ValueError(f"the unquantized model gives NaN on sequence {count}")
            procedure.on_pass("reference")
            for emulation, score in zip(emulations, scores, strict=True):
                with emulation.applied(operands):
                    score.add(*reference.compare(logits_of(emulation.model, sequence)))
                procedure.on_pass(emulation.candidate.name)
            if procedure.per_layer and token_count(sample) < TOKENS_FOR_LAYERS:
                sample.append(sequence)
            count, tokens, loss = count + 1, tokens + reference.tokens, loss + reference.loss
            del reference  # before the next is made
        if not tokens:
            raise ValueError("; ".join(["there is no token to score", *notes]))
        results = [
            _description(emulation) | size | score.figures()
            for emulation, size, score in zip(emulations, candidate_sizes, scores, strict=True)
        ]
        shown = _with_progress(sample, procedure)
        names = _add_layer_kl(results, emulations, shown, operands) if sample else []
    notes += [
        f"{each['name']} gives predictions that are not finite, so it has no KL"
        for each in results
        if not math.isfinite(each["kl"])
    ]
    original = emulation_of(Candidate("unquantized"), model, layers)
    figures = {"perplexity": perplexity(loss, tokens), "tokens": tokens}
    figures |= dict.fromkeys(("kl", "kl_se", "kl_p99", "top1_agreement"), math.nan)
    return {
        "model": getattr(model, "name_or_path", "") or type(model).__name__,
        "task": task_of(model),
        "dtype": str(next(model.parameters()).dtype).removeprefix("torch."),
        "text": None,
        "sequences": count,
        "parameters": sizes.parameters,
        "baseline": _description(original) | sizes.of(original.candidate) | figures,
        "results": results,
        "comparisons": compare_pairs(scores),
        "layers": names,
        "notes": notes,
    }
