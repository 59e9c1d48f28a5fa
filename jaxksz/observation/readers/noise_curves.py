"""Residual noise after component separation, read as surveys publish it."""

import re
from typing import Any

import numpy as np

from ..._core.arrays import POWER
from ..._core.checks import choose, enforce, positive, rising, within
from ..._core.io import units
from ..._core.io.files import PathLike, naming
from ..._core.io.tables import Table
from ..._core.static import ByContent, frozen
from ...errors import InputError
from ..curves import Curve

MAX_ROWS = 100_000
_MIB = 32
_STATED = {
    "D_ell": re.compile(r"(?<![a-z])d[_ ]?\{?\\?(ell|l)(?![a-z])"),
    "N_ell": re.compile(r"(?<![a-z])[nc][_ ]?\{?\\?(ell|l)(?![a-z])|noise power spectr"),
}
_TEMPERATURE = re.compile(r"(?<![a-z])([ncd]_?l)?tt(?![a-z])|temperature")
_OTHER_FIELD = re.compile(
    r"(?<![a-z])(([ncd]_?l)?(ee|bb|te|tb|eb|yy|kk|pp)|pol|[eb][ -]modes?)(?![a-z])"
    r"|polari[sz]|compton"
)
_F_SKY = re.compile(
    r"(?:f[\W_]{0,3}(?:rm )?sky|sky fraction)[\s,;|\"}$]*(?:[=:~≈]|(?=\.?\d))(?=(.*))"
)
_DECIMAL = r"\d*[.,p]?\d++(?:e[+-]?\d++)?+"
# The whole of what is said: no more arithmetic or unit may follow.
_FRACTION = re.compile(
    rf"[\s,;|\"$]*+(?>({_DECIMAL})(?: */ *({_DECIMAL}))?( *\\?%| *per ?cent)?)"
    r"(?![\w^]|[.,]\d|\s*([-+*x\N{MULTIPLICATION SIGN}^/±]|(to|or) )\s*[\d(*]|\s*(deg|sq|sr\b))"
)


class NoiseCurve(Curve, ByContent):
    """Noise and foreground residuals as D_ell in µK², a power law between the rising `ell`."""

    def __init__(self, ell: Any, d_ell: Any) -> None:
        self.ell, self.d_ell = ell, d_ell = frozen(ell, "ell"), frozen(d_ell, "d_ell", POWER)
        if ell.ndim != 1 or ell.shape != d_ell.shape or ell.size < 2:
            raise InputError("a noise curve needs two lists of the same length, at least 2")
        enforce([positive("ell", ell), rising("ell", ell), positive("the noise", d_ell)])
        super().__init__("the noise curve", self._content)

    def _content(self) -> tuple[np.ndarray, np.ndarray]:
        return self.ell, self.d_ell


def read_noise(
    path: PathLike, column: str | int | None, quantity: str | None, f_sky: float | None
) -> tuple[NoiseCurve, str, float]:
    """The curve, its column's name and the sky fraction. The file is asked for what is None."""
    table = Table(path, max_rows=MAX_ROWS, max_mib=_MIB)
    ell, others = table.against_ell()
    with naming(path):
        place = _chosen(column, others, table.notes)
        name = units.without(others[place])
        noise = table.numbers(place, name)
        scale = units.scale(others[place], table.notes) or 1.0
        if scale == units.PERCENT:
            raise InputError("noise cannot be in percent")
        quantity = quantity or _stated(name, table.notes)
        to_d_ell = {"D_ell": 1, "N_ell": ell * (ell + 1) / (2 * np.pi)}
        noise *= float(scale) * choose("quantity", quantity, to_d_ell)
        # Some files start at ell = 0, with zeros where they have no curve.
        used = np.argsort(ell)[np.sum(ell < 2) :]
        used = used[np.logical_or.accumulate(noise[used] != 0)]
        curve = NoiseCurve(ell[used], noise[used])
        # N_ell is a million times below D_ell there, and K^2 a million million below uK^2.
        level, why = np.interp(3000, curve.ell, curve.d_ell), f"what {quantity} in uK^2 can give"
        enforce([within("D_ell near ell = 3000", level, 1e-3, 1e5, why)])
        return curve, name, _sky_fraction(table.notes) if f_sky is None else f_sky


def _chosen(column: str | int | None, header: dict[int, str], notes: str) -> int:
    """The place of the column, which must hold the temperature's noise."""
    places = {units.without(name): place for place, name in header.items()}
    if len(places) < len(header):
        raise InputError("the header names a column twice")
    usable = [name for name in places if not _OTHER_FIELD.search(name)]
    if column is None:  # the second is the Simons Observatory's standard ILC
        column = usable[0] if len(usable) == 1 else "deproj-0"
    column = units.without(str(column).lower())
    if column not in places:
        raise InputError(f"choose a column of noise from {', '.join(usable) or 'none'}")
    for text in column, notes:
        if _TEMPERATURE.search(text):
            break
        if other := _OTHER_FIELD.search(text):
            raise InputError(
                f"it says {other[0]!r}, as for polarization or a map of something else;"
                " the kSZ needs the noise of the CMB's temperature"
            )
    return places[column]


def _stated(column: str, notes: str) -> str:
    for text in column, notes:
        if len(found := [name for name, words in _STATED.items() if words.search(text)]) == 1:
            return found[0]
    raise InputError("it does not say if it holds N_ell or D_ell: give that as its quantity")


def _sky_fraction(notes: str) -> float:
    stated = set()
    for text in _F_SKY.findall(notes):
        if not (match := _FRACTION.match(text)):
            raise InputError(f"its sky fraction, {text.strip()!r}, is not understood: give f_sky")
        top, bottom = (float(re.sub("[,p]", ".", part or "1")) for part in match.group(1, 2))
        stated.add(top / (bottom or np.nan) / (100 if match[3] else 1))
    if len(stated) != 1:
        raise InputError(
            f"it states {'more than one' if stated else 'no'} sky fraction: give f_sky"
        )
    (f_sky,) = stated
    enforce([within("its sky fraction", f_sky, 1e-12, 1)])
    return f_sky
