"""The late-time kSZ signal's templates, and the doubt in their shape."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator

from .._core.arrays import POWER
from .._core.checks import choose, enforce, positive, rising, within
from .._core.io.files import PathLike, bundled_table, naming
from .._core.io.tables import Table, letters
from .._core.numerics import namespace
from .._core.static import ByContent, frozen
from ..errors import InputError
from ..models.model import PIVOT
from .curves import Curve

A_HKSZ = 2.9  # µK² at ell = 3000
# Of the coefficients of x, x², x³ and x⁴, with x = ln(ell / 3000). A test checks that they hold
# the published shapes and those of our gas models.
SHAPE_SIGMA = np.array([0.16, 0.055, 0.035, 0.012])
# What those leave of a published shape: independent at knots this far apart in x.
_ROUGHNESS, _KNOT_STEP = 0.0025, 0.1
_KNOTS = _KNOT_STEP * np.r_[-35:0, 1:21]  # ell = 90 to 22,000
_MAX_ROWS = 100_000
# At ell = 1000, 2000 ... 10000: Shaw et al. 2012, and Battaglia et al. 2010 as fgspectra has it.
_SHAW = (0.691, 0.921, 1.001, 1.038, 1.064, 1.080, 1.099, 1.116, 1.135, 1.155)
_BATTAGLIA = (0.811, 1.302, 1.510, 1.616, 1.682, 1.720, 1.730, 1.727, 1.710, 1.687)


class LateTemplate(Curve, ByContent):
    """Your own shape for the late-time signal, for `template=`. It is scaled to 1 at ell = 3000.

    Args:
        ell: rising multipoles, which reach past 3000 on both sides.
        d_ell: D_ell at them, in any unit. It is a power law between each two.
        name: what reports call it.

    Example:
        fit(data, template=LateTemplate([1000, 3000, 10000], [1.2, 1.7, 1.9]), key=key)
    """

    def __init__(self, ell: Any, d_ell: Any, name: str = "user's") -> None:
        ell, d_ell = frozen(ell, "ell"), frozen(d_ell, "d_ell", POWER)
        if ell.ndim != 1 or ell.shape != d_ell.shape or ell.size < 2:
            raise InputError("a template needs two lists of the same length, at least 2")
        enforce([positive("ell", ell), rising("ell", ell), positive("a template's D_ell", d_ell)])
        enforce([within("ell", PIVOT, ell[0], ell[-1], "the template's range")])
        at_pivot = np.exp(np.interp(np.log(PIVOT), np.log(ell), np.log(d_ell)))
        self.ell, self.d_ell, self.name = ell, d_ell / at_pivot, name
        super().__init__(f"the {name} template", self._content)

    def _content(self) -> tuple[np.ndarray, np.ndarray]:
        return self.ell, self.d_ell

    def __str__(self) -> str:
        return self.name

    @classmethod
    def read(cls, path: PathLike) -> "LateTemplate":
        """From a text table of ell and D_ell, as fgspectra's are. Leading zeros are left out."""
        table = Table(path, max_rows=_MAX_ROWS, max_mib=16)
        with naming(path):
            ell, others = table.against_ell()
            named = {
                place: name
                for place, name in others.items()
                if letters(name).startswith(("dl", "dell"))
            }
            if len(named or others) != 1:
                raise InputError("it must have a column of ell, and one of D_ell")
            ((place, name),) = (named or others).items()
            if letters(name).startswith(("cl", "cell")):
                raise InputError("a template must be D_ell, not C_ell")
            d_ell, rows = table.numbers(place, "D_ell"), np.argsort(ell)[np.sum(ell < 2) :]
            rows = rows[np.logical_or.accumulate(d_ell[rows] != 0)]
            return cls(ell[rows], d_ell[rows], Path(path).name)


def _smoothed(figures: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    ell = np.geomspace(1000, 10000, 200)
    return ell, PchipInterpolator(np.log(np.arange(1000, 10001, 1000)), figures)(np.log(ell))


TEMPLATES: dict[str, Callable[[], tuple[Any, Any]]] = {
    "gorce": lambda: tuple(bundled_table("late_template")[name] for name in ("ell", "d_ell")),
    "shaw": lambda: _smoothed(_SHAW),
    "battaglia": lambda: _smoothed(_BATTAGLIA),
}
Template = str | LateTemplate


def as_template(template: Template) -> LateTemplate:
    return template if isinstance(template, LateTemplate) else _bundled(str(template))


@cache
def _bundled(name: str) -> LateTemplate:
    return LateTemplate(*choose("template", name, TEMPLATES)(), name.title())


def late_template(ell: Any, template: Template = "gorce") -> Any:
    """The late-time D_ell at the multipoles `ell`, scaled to 1 at ell = 3000.

    "gorce" is this library's own late-time spectrum. "shaw" is that of Shaw et al. 2012, and
    "battaglia" that of Battaglia et al. 2010. For example, `late_template([2000, 8000], "shaw")`.
    """
    return as_template(template)(ell)


def shape_errors(ell: Any, template: Template) -> Any:
    """Independent one-sigma changes to the template, as rows. All vanish at ell = 3000."""
    xp = namespace(ell)
    x, powers = xp.log(ell / PIVOT), np.arange(1, SHAPE_SIGMA.size + 1)
    smooth = SHAPE_SIGMA[:, None] * x ** powers[:, None]
    rough = _ROUGHNESS * xp.maximum(1 - abs(x - _KNOTS[:, None]) / _KNOT_STEP, 0)
    return xp.concatenate([smooth, rough]) * late_template(ell, template)
