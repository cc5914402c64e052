"""What a product can learn while it is traced: the step, and the loops that it lies in."""

import contextlib
import contextvars
import dataclasses
import functools
import itertools
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax._src.core import find_top_trace  # whose public name moved in JAX 0.10

_Value = TypeVar("_Value")

SPREAD = 0x9E3779B1
"""An odd factor that takes small counts far apart in 32 bits."""

# What JAX traces once and runs for many layers or devices.
_REPEATERS = ("scan", "fori_loop", "while_body", "pmap", "shard_map")


@dataclasses.dataclass(frozen=True, eq=False)
class Scan:
    index: Any
    length: int
    shapes: list[tuple[int, ...]]  # of what one turn is given
    has_parameters: bool  # whether that includes Linen's collection 'params'


class _Keys(contextlib.ExitStack):
    """The keys of JAX's caches within one scope. The last that was entered holds."""

    def __init__(self) -> None:
        super().__init__()
        self._traces: weakref.WeakSet[Any] = weakref.WeakSet()  # that began under an earlier key

    def renew(self) -> None:
        """No function that is being traced will be found in a cache, and so is traced anew."""
        trace = find_top_trace(())
        if trace not in self._traces:
            self._traces.add(trace)
            self.enter_context(_cache_key(next(_cache_keys)))


@dataclasses.dataclass(frozen=True, eq=False)
class Surroundings:
    step: Any = None
    scans: tuple[Scan, ...] = ()
    calls: Counter[tuple[str, ...]] | None = None  # how often each layer has run in this step
    keys: _Keys | None = None


_surroundings = contextvars.ContextVar("surroundings", default=Surroundings())  # noqa: B039
# JAX keeps the traces of jit and checkpoint, and one that holds an old index must not be reused.
_cache_key = jax.make_user_context(0)
_cache_keys = itertools.count(1)

_replacements: contextvars.ContextVar[dict[Any, Any]] = contextvars.ContextVar("replacements")
_originals: dict[Any, Any] = {}
_users: Counter[Any] = Counter()
_lock = threading.Lock()


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar[_Value], value: _Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def replaced(owner: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Inside, this thread's calls of `owner.name(...)` go to `replacement(original, ...)`."""
    key = owner, name
    with _lock:
        if not _users[key]:
            original = _originals[key] = getattr(owner, name)

            @functools.wraps(original)
            def either(*args: Any, **kwargs: Any) -> Any:
                own = _replacements.get({}).get(key)
                return own(original, *args, **kwargs) if own else original(*args, **kwargs)

            setattr(owner, name, either)
        _users[key] += 1
    try:
        with setting(_replacements, _replacements.get({}) | {key: replacement}):
            yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                setattr(owner, name, _originals.pop(key))


def surroundings() -> Surroundings:
    return _surroundings.get()


@contextlib.contextmanager
def _within(**changes: Any) -> Iterator[None]:
    outer, keys = surroundings(), _Keys()
    before = outer.calls.total() if outer.calls else 0
    with setting(_surroundings, dataclasses.replace(outer, keys=keys, **changes)), keys:
        keys.renew()
        yield
    if outer.keys and outer.calls and outer.calls.total() > before:
        outer.keys.renew()


def count_call(names: tuple[str, ...]) -> int:
    """How often these layers have run in this step before.

    The count becomes a constant of the functions that are being traced, such as the caller's own
    under `jit`. A second call of one must be traced again, or it would repeat its random bits.
    """
    around = surroundings()
    if around.calls is None or around.keys is None:
        return 0
    around.calls[names] += 1
    around.keys.renew()
    return around.calls[names] - 1


def naming_layers() -> contextlib.AbstractContextManager[None]:
    """Inside, JAX reuses no trace that was made outside, where a model had no names."""
    # Under a step, a key that is shared would bring back a trace with another.
    scope: contextlib.AbstractContextManager[None] = (
        _within() if surroundings().keys else _cache_key(-1)
    )
    return scope


def _counted_scan(
    scan: Any, f: Any, init: Any, xs: Any = None, length: Any = None, *args: Any, **kwargs: Any
) -> Any:
    paths, leaves = [], []
    for path, leaf in jax.tree_util.tree_leaves_with_path(xs):
        paths += path
        leaves.append(jnp.shape(leaf))
    if not leaves or not all(leaves):
        return scan(f, init, xs, length, *args, **kwargs)
    has_parameters = jax.tree_util.DictKey("params") in paths

    def turn(carry: Any, given: Any) -> Any:
        own = Scan(given[0], leaves[0][0], [shape[1:] for shape in leaves], has_parameters)
        with _within(scans=(*surroundings().scans, own)):
            return f(carry, given[1])

    return scan(
        turn, init, (jnp.arange(leaves[0][0], dtype=jnp.uint32), xs), length, *args, **kwargs
    )


def following_scans() -> contextlib.AbstractContextManager[None]:
    """JAX does not tell a scan's body its turn, and Flax's scans take no further argument."""
    return replaced(jax.lax, "scan", _counted_scan)


@contextlib.contextmanager
def at_step(step: Any) -> Iterator[None]:
    """Tells the products inside which step this is, for their random bits.

    Use it inside the function that you compile, with a traced step. Around a compiled function, it
    would compile that again each time.
    """
    with _within(step=as_step(step), calls=Counter()), following_scans():
        yield


def as_step(step: Any) -> Any:
    number = jnp.asarray(step)
    if number.shape:
        raise ValueError(f"step is one number, not an array of shape {number.shape}")
    return number.astype(jnp.uint32)


def enclosing_traces() -> list[str]:
    """Such as 'jit', 'scan' and 'vmap', from the innermost on."""
    found, trace = [], find_top_trace(())
    while trace is not None:
        traced = getattr(getattr(trace, "frame", None), "debug_info", None)
        maps = type(trace).__name__ in ("BatchTrace", "ShardMapTrace")
        found.append("vmap" if maps else getattr(traced, "traced_for", ""))
        trace = getattr(trace, "parent_trace", None)
    return found


def is_repeated() -> bool:
    """Whether the call that is being traced stands for several that no followed scan counts."""
    loops = sum(name in ("vmap", *_REPEATERS) for name in enclosing_traces())
    return loops > len(surroundings().scans)
