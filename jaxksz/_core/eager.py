"""One compiled call in place of dozens of small ones, for a user's loop."""

import inspect
from collections.abc import Callable
from functools import wraps
from itertools import chain, repeat
from typing import Any, cast

import equinox as eqx
import jax
import numpy as np

from .arrays import PER_MPC, as_floats
from .checks import is_traced


def compiled_if_concrete[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function of modules and numbers, which returns one array.

    Under a transformation it runs as written, so that its work on fixed tables stays in NumPy. So
    it does after a NaN, to raise the reason.
    """
    compiled, names = jax.jit(function), list(inspect.signature(function).parameters)

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if not is_traced(*jax.tree.leaves((arguments, options))):
            named = {name: _prepared(value, name) for name, value in options.items()}
            result = compiled(*map(_prepared, arguments, chain(names, repeat(""))), **named)
            if not is_traced(result) and not np.isnan(np.asarray(result)).any():
                return result
        return function(*arguments, **options)

    return cast(Function, call)


def _prepared(argument: Any, name: str) -> Any:
    if hasattr(argument, "lightened"):
        return argument.lightened()
    if isinstance(argument, eqx.Module | None):
        return argument
    return as_floats(argument, PER_MPC if name == "k" else "", name)
