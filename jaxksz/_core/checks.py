"""Input checks that raise on concrete values and turn traced results into NaN."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import repeat
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from ..errors import InputError
from .arrays import on_host

_SLOT = re.compile(r"\{:([.\d]*g)\}")


class Rule(NamedTuple):
    """A condition on the inputs, elementwise, and what to say when it fails.

    Each `{:g}` in `message` takes the first offending element of the next of `values`.
    """

    holds: Any
    message: str
    values: tuple[Any, ...] = ()


def fresh[Tree](tree: Tree) -> Tree:
    """New views of long-lived NumPy arrays.

    JAX remembers the precision in which it first met an array, even after x64 is switched.
    """
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def replaced[Tree](module: Tree, **fields: Any) -> Tree:
    """A copy with these fields changed, static ones too, and no check run again."""
    changed = object.__new__(type(module))
    vars(changed).update(vars(module), **fields)
    return changed


def is_traced(*values: Any) -> bool:
    return any(map(isinstance, values, repeat(Tracer)))


def is_true(condition: Any) -> bool:
    """Whether it is known, and holds everywhere."""
    if condition is np.True_:  # as most are, and a reduction costs twenty times more
        return True
    return not isinstance(condition, Tracer) and bool(np.asarray(condition).all())


def within(name: str, value: Any, low: float, high: float, why: str = "") -> Rule:
    value = on_host(value)
    message = f"{name} = {{:g}} is outside {why or 'the range'}, {low:g} to {high:g}"
    return Rule((value >= low) & (value <= high), message, (value,))


def positive(name: str, value: Any) -> Rule:
    value = on_host(value)
    holds = (value > 0) & (value < np.inf)
    return Rule(holds, f"{name} must be positive and finite, not {{:g}}", (value,))


def finite(name: str, value: Any) -> Rule:
    value = on_host(value)
    return Rule(abs(value) < np.inf, f"{name} must be finite, not {{:g}}", (value,))


def rising(name: str, values: np.ndarray) -> Rule:
    return Rule(np.diff(values) > 0, f"{name} must rise, but {{:g}} does not", (values[1:],))


def enforce(rules: Iterable[Rule]) -> None:
    """Raise for the first concrete rule that fails. Traced ones are left to `poison`."""
    for holds, message, values in rules:
        if is_true(holds) or isinstance(holds, Tracer):
            continue
        first = np.unravel_index(np.argmin(np.asarray(holds)), np.shape(holds))
        # An eager `grad` traces its values, but still knows them.
        known = (jax.lax.stop_gradient(v) if is_traced(v) else v for v in values)
        offenders = [
            np.nan if is_traced(value) else np.broadcast_to(value, np.shape(holds))[first]
            for value in known
        ]
        for offender in offenders:
            # Not str.format: names and paths in the message can hold braces of their own.
            message = _SLOT.sub(partial(_filled, offender), message, count=1)
        raise InputError(message)


def _filled(value: Any, slot: re.Match) -> str:
    return format(value, slot[1])


def all_hold(rules: Iterable[Rule]) -> Any:
    valid: Any = np.True_
    for rule in rules:
        valid = valid & on_host(rule.holds).all()
    return valid


def poison[Tree](tree: Tree, valid: Any) -> Tree:
    """NaN wherever not `valid`, in the gradients too."""
    if is_true(valid):
        return tree
    # Not a NaN constant: XLA's CPU compiler can turn the exponential of one into stray numbers.
    keep = jnp.where(valid, 1.0, 0.0)
    return jax.tree.map(lambda leaf: leaf / keep * keep, tree)


def explain_nan(result: Any, rules: Callable[[], Iterable[Rule]]) -> None:
    """Raise the reason for a concrete NaN result. `rules` costs nothing on valid calls."""
    if not is_traced(result) and np.isnan(result).any():
        enforce(rules())


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)


def choose[Tree](what: str, name: Any, options: Mapping[str, Tree]) -> Tree:
    if not isinstance(name, str) or name not in options:
        raise InputError(f"unknown {what} {name!r}: choose from {', '.join(options)}")
    return options[name]


def require_type(name: str, value: Any, kind: Any, described: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {described}, not {type(value).__name__}")


def require_key(key: Any) -> Any:
    require_type("key", key, jax.Array | np.ndarray, "a JAX key, such as jax.random.key(0)")
    return key


def require_scalars(owner: Any, *names: str) -> None:
    for name in names:
        if np.ndim(getattr(owner, name)):
            raise InputError(f"{name} must be one number; use jax.vmap for many")
