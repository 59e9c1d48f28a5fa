"""Tabulated functions of ell: foregrounds, the primary CMB and sigma_emu."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._core.arrays import as_floats, on_host
from .._core.checks import enforce, poison, within
from .._core.io.files import bundled_figures, bundled_table
from .._core.numerics import namespace


class Curve:
    """A power law between each two rows of a table, which stops at the table's ends."""

    def __init__(self, what: str, load: Callable[[], tuple[Any, Any]]) -> None:
        self._what, self._load = what, load

    @cached_property
    def _logarithms(self) -> np.ndarray:
        return np.log(self._load())

    @cached_property
    def ell_range(self) -> tuple[float, float]:
        low, high = np.exp(self._logarithms[0, [0, -1]]).round().tolist()
        return low, high

    def __call__(self, ell: Any) -> Any:
        ell = on_host(as_floats(ell))
        rule = within("ell", ell, *self.ell_range, f"the range of {self._what}")
        enforce([rule])
        xp = namespace(ell)
        return poison(xp.exp(xp.interp(xp.log(ell), *self._logarithms)), rule.holds)

    def __repr__(self) -> str:
        return "<{}, ell {:g} to {:g}>".format(self._what, *self.ell_range)


def _columns(table: Any, name: str = "d_ell") -> tuple[Any, Any]:
    return table["ell"], table[name]


paper_residual = Curve(
    "the foreground residual", lambda: _columns(bundled_figures("foreground_residual"))
)
lensed_cmb = Curve("the primary CMB's table", lambda: _columns(bundled_table("lensed_cmb")))
published_emulator_error = Curve(
    "the paper's sigma_emu", lambda: _columns(bundled_figures("paper_emulator_error"), "sigma_emu")
)


def foreground_residual(ell: Any) -> Any:
    """N_ell^fg of the paper's Eq. 9, as D_ell in µK², from ell = 250 to 15,000."""
    return paper_residual(ell)
