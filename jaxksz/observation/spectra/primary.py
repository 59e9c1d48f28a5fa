"""The lensed primary CMB, and what is not known of it."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import CubicSpline

from ..._core.checks import is_traced
from ..._core.io.files import bundled_table


def primary_cmb(ell: Any) -> tuple[Any, Any]:
    """Planck 2018's D_ell in µK², and independent one-sigma changes to it, as rows."""
    table = bundled_table("lensed_cmb")
    rows = np.vstack([table["d_ell"], table["errors"]])
    if is_traced(ell):
        found = jax.vmap(partial(jnp.interp, ell, table["ell"]))(rows)
    else:  # the acoustic peaks need more than straight lines
        found = CubicSpline(table["ell"], rows, axis=1)(ell.clip(*table["ell"][[0, -1]]))
    return found[0], found[1:]
