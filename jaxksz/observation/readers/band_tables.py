"""What the columns of a table of band powers mean, and the file of its covariance."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ..._core.checks import Rule, enforce, within
from ..._core.io import units
from ..._core.io.files import PathLike, blaming, check_readable, naming
from ..._core.io.tables import ELL, NUMBER, Table, letters
from ..._core.io.writing import first_bytes
from ...errors import InputError
from ..windows import Windows

MAX_BANDS = 2000
_AGREE = 0.05  # between two statements of the same number
# A name is made of these words, tried in this order, and of nothing else.
_WORDS = {
    "d_ell": r"(?:ell|l)(?:ell|l)\+1c(?:ell|l)/2(?:pi|π)|d(?:ell|l|b)|(?:band)?powers?",
    "c_ell": r"c(?:ell|l|b)",
    "sigma": r"1?sig(?:ma)?|err(?:ors?)?(?:bars?)?|unc(?:ertaint(?:y|ies))?|stdev|std(?:dev)?|sd"
    r"|standard(?:deviation)?|(?:d|δ|delta)(?=[dc](?:ell|l))|\+/?-|±",
    "variance": r"var(?:iance)?",
    "below": r"-|minus|min|lo(?:w(?:er)?)?|down|left",
    "above": r"\+|plus|max|hi(?:gh)?|up(?:per)?|right",
    "ell": r"multipoles?|ell|l",
    "systematic": r"sys(?:t(?:ematics?)?)?",
    "aside": r"ksz|tt|obs(?:erved)?|data|meas(?:ured)?|tot(?:al)?|stat|mean|value|spectrum"
    r"|edge|68%?|on|of|in",
    "unknown": r".",
}
_WORD = re.compile("|".join(f"(?P<{word}>{spelling})" for word, spelling in _WORDS.items()))
_LEVEL = r"(\b(9\d(\.\d+)? ?%|(2|3|two|three)[ -]?(sigma|\u03c3)))"
_OTHER_ERRORS = re.compile(
    rf"(error|uncertaint)\w*( \w+){{0,3}}[ :=(]+{_LEVEL}|{_LEVEL}( \w+)? (error|uncertaint)"
)
_KNOWN = (
    "the names known are ell (or l, ell_center), or ell_min and ell_max; D_ell (or Dl, bandpower)"
    " or C_ell; and sigma (or err, dDl), variance, or +err and -err"
)


class Bands(NamedTuple):
    """In µK², as D_ell. What the table lacks is None.

    Attributes:
        to_d_ell: what the table's own values were multiplied by.
    """

    ell: np.ndarray
    d_ell: np.ndarray
    sigma: np.ndarray | None
    windows: Windows | None
    to_d_ell: np.ndarray


def read_table(
    path: PathLike, covariance: PathLike | None
) -> tuple[Bands, np.ndarray | None, Table]:
    """The bands, their covariance in µK⁴ if there is a file of it, and the table itself."""
    table = Table(path, max_rows=MAX_BANDS, max_mib=2)
    with naming(path):
        bands = _bands(table, needs_sigma=covariance is None)
    matrix = _inline(table, bands) if covariance is None else _covariance(covariance, bands)
    sigma: Any = bands.sigma if matrix is None else abs(matrix.diagonal()) ** 0.5
    if bands.sigma is not None and not np.allclose(bands.sigma, sigma, rtol=_AGREE, atol=0):
        raise InputError(
            f"{path}: sigma is not the root of the diagonal of {covariance or 'cov_1...'}"
        )
    if not table.stamp:
        # C_ell and mK^2 are a million times below D_ell in uK^2.
        largest = np.inf if (bands.to_d_ell == 1).all() else 1e5
        why = "what D_ell in uK^2 can be (does the header state the quantity and its unit?)"
        typical = np.median(np.hypot(bands.d_ell, sigma))
        enforce([within(f"{path}: the typical D_ell", typical, 1e-3, largest, why)])
    return bands, matrix, table


def _inline(table: Table, bands: Bands) -> np.ndarray | None:
    """From the columns cov_1, cov_2 and so on, if there are any."""
    spelt = (re.fullmatch(r"cov(?:ariance)?[\W_]*(\d+)", name) for name in table.header or ())
    places = {f"cov_{found[1]}": place for place, found in enumerate(spelt) if found}
    if not places:
        return None
    names = [f"cov_{band}" for band in range(1, bands.ell.size + 1)]
    if {*places} != {*names}:
        raise InputError(
            f"{table.path}: its covariance needs a column for each of its {len(names)} rows"
        )
    matrix = np.column_stack([table.numbers(places[name], name) for name in names])
    return matrix * np.outer(bands.to_d_ell, bands.to_d_ell)


def _meaning(name: str) -> tuple[str | None, str | None]:
    """A column's role, and whether its name says D_ell or C_ell."""
    if re.fullmatch(ELL, letters(name).rstrip("-")):
        return "ell", None
    words = [str(word.lastgroup) for word in _WORD.finditer(letters(name))]
    said = set(words) - {"aside"}
    if "systematic" in said and ("sigma" in said or "unknown" not in said):
        raise InputError(
            f"the column {name} would be left out: move it into sigma, or into a covariance"
        )
    quantity = next((word for word in ("c_ell", "d_ell") if word in said), None)
    side = next((word for word in ("below", "above") if word in said), None)
    if said == {"ell", side}:
        return f"edge {side}", None
    if words[:1] == ["ell"]:  # such as ell_err
        return None, None
    roles: dict[frozenset, str | None] = {
        frozenset(): quantity,
        frozenset({"sigma"}): "sigma",
        frozenset({"variance"}): "variance",
        frozenset({"sigma", side}): f"error {side}",
    }
    return roles.get(frozenset(said - {quantity, "ell"})), quantity


def _bands(table: Table, *, needs_sigma: bool) -> Bands:
    width = len(table.columns)
    if table.header is None and not 2 + needs_sigma <= width <= 3:
        raise InputError(f"it has {width} columns and no header; expected ell, D_ell, sigma")
    if said := _OTHER_ERRORS.search(table.notes) or (
        table.header is None and re.search(r"\bvariances?\b", table.notes)
    ):
        raise InputError(f"a note says {said[0]!r}: give a header, and errors that are 1 sigma")
    header = table.header or ["ell", "d_ell", "sigma"][:width]
    meanings, places = list(map(_meaning, header)), defaultdict(list)
    for place, (role, _) in enumerate(meanings):
        places[role].append(place)
    paired = ["error below", "error above"]
    lacking = {
        "ell": not places["ell"] and not (places["edge below"] and places["edge above"]),
        "D_ell": not places["d_ell"] and not places["c_ell"],
        "sigma": needs_sigma and not any(places[role] for role in ("sigma", "variance", *paired)),
        "for each side of the error": len(places[paired[0]]) != len(places[paired[1]]),
    }
    for name in filter(lacking.get, lacking):
        raise InputError(
            f"the header must name one column {name}, but has {', '.join(header)}; {_KNOWN}"
        )

    label = [f"{name} (column {place})" for place, name in enumerate(header, 1)]
    ell, windows = _multipoles(table, places)
    value, *twins = places["d_ell"] + places["c_ell"]

    def factor(place: int, power: int = 2) -> np.ndarray:
        """To D_ell in µK². An error that does not say is of the same kind as the value."""
        scale = units.scale(header[place], "", power)
        scale = scale or units.scale(header[value], table.notes) or 1.0
        if scale == units.PERCENT:
            if place == value or power != 2 or not units.has(header[place]):
                raise InputError("only an error can be a percentage, and its header must say so")
            return abs(d_ell) / 100
        if not units.has(header[place]):
            scale = float(scale) ** (power / 2)
        is_c_ell = (meanings[place][1] or meanings[value][1]) == "c_ell"
        return float(scale) * (ell * (ell + 1) / (2 * np.pi)) ** (is_c_ell * power / 2)

    def column(place: int, power: int = 2) -> np.ndarray:
        return table.numbers(place, str(meanings[place][0])) * factor(place, power)

    d_ell = _agreed({label[i]: column(i) for i in (value, *twins)})
    errors = {label[i]: column(i) for i in places["sigma"]}
    for place in places["variance"]:
        variance = column(place, 4)
        enforce([Rule(variance > 0, "a variance must be positive, not {:g}", (variance,))])
        errors[label[place]] = variance**0.5
    for below, above in zip(*(places[role] for role in paired), strict=True):
        errors[f"{header[below]} and {header[above]}"] = (abs(column(below)) + column(above)) / 2
    return Bands(ell, d_ell, _agreed(errors) if errors else None, windows, factor(value))


def _agreed(columns: dict[str, np.ndarray]) -> np.ndarray:
    """The first, if the others say the same."""
    (name, first), *others = columns.items()
    for other, values in others:
        if not np.allclose(values, first, rtol=_AGREE, atol=0):
            raise InputError(f"{name} and {other} disagree: keep the one that is to be fitted")
    return first


def _multipoles(table: Table, places: dict) -> tuple[np.ndarray, Windows | None]:
    for role in "ell", "edge below", "edge above":
        if len(places[role]) > 1:
            raise InputError(f"the header names {role.replace('edge', 'the edge')} twice")
    windows = None
    if places["edge below"] and places["edge above"]:
        low, high = (table.multipoles(*places[role]) for role in ("edge below", "edge above"))
        # Edges such as 1500 to 2499, then 2500 to 3499, include the upper one.
        inclusive = low.size > 1 and np.isin(high + 1, low).any() and not np.isin(high, low).any()
        windows = Windows.between(low, high + inclusive)
        ell = (low + high) / 2
    if places["ell"]:
        ell = table.multipoles(*places["ell"])
    values, counts = np.unique(ell, return_counts=True)
    if counts.max() > 1:
        raise InputError(f"ell = {values[counts.argmax()]:g} is listed more than once")
    return ell, windows


def _covariance(path: PathLike, bands: Bands) -> np.ndarray:
    """From text or a NumPy file. One that states no unit has that of its table."""
    with blaming(path), naming(path):
        if first_bytes(check_readable(path), 6) == b"\x93NUMPY":
            matrix, notes = np.load(path, mmap_mode="r"), ""
        else:
            table = Table(path, max_rows=MAX_BANDS + 1, max_mib=128)
            matrix, notes = (
                _unlabelled(table, bands.ell),
                " ".join([table.notes, *(table.header or ())]),
            )
        if matrix.shape != bands.ell.shape * 2 or matrix.dtype.kind not in "fiu":
            raise InputError(
                f"it holds {matrix.dtype} of shape {matrix.shape}, but the covariance of these"
                f" bands is numbers of shape {bands.ell.shape * 2}"
            )
        if other := re.search(r"inverse|precision matrix|fisher|correlation (matrix|coeff)", notes):
            raise InputError(f"it says {other[0]!r}, but a covariance is needed")
        scale, own = units.scale("", notes, power=4), bands.to_d_ell
        if scale == units.PERCENT:
            raise InputError("a covariance cannot be in percent")
        if scale is None and bands.sigma is None and (own != 1).any():
            raise InputError(
                "its table is not D_ell in uK^2, so its own unit is in doubt: give the table a"
                " column sigma, which settles that"
            )
        says_c_ell = re.search(r"\bc_?(ell|l)\b", notes)
        if scale is not None or says_c_ell:
            per_band = (bands.ell * (bands.ell + 1) / (2 * np.pi)) ** bool(says_c_ell)
            own = float(scale or 1) ** 0.5 * per_band
        return np.asarray(matrix) * np.outer(own, own)


def _unlabelled(table: Table, ell: np.ndarray) -> np.ndarray:
    """The matrix, less the labels that pandas writes. Labels that are multipoles set its order."""
    rows = list(zip(*table.columns, strict=True))
    top = len(rows) == ell.size + 1 and _are_labels(rows[0][-ell.size :], ell, rows[0][0])
    left = len(rows[0]) == ell.size + 1 and _are_labels(table.columns[0][top:], ell, rows[0][0])
    across = rows[0][left:] if top else table.header and table.header[left:]
    down = [cell.lower() for cell in table.columns[0][top:]] if left else across
    if across and down and list(map(_label, across)) != list(map(_label, down)):
        raise InputError("its rows and its columns have different labels")
    table.lines, table.columns = table.lines[top:], [cells[top:] for cells in table.columns[left:]]
    matrix = np.column_stack([table.numbers(i, "a value") for i in range(len(table.columns))])
    labels = list(map(_label, down or ()))
    if not labels or isinstance(labels[0], str) or max(labels) < ell.min():
        return matrix
    if matrix.shape != ell.shape * 2 or not np.allclose(np.sort(labels), np.sort(ell), atol=1):
        raise InputError("its labels are not the table's multipoles")
    order = np.argsort(labels)[ell.argsort().argsort()]
    return matrix[np.ix_(order, order)]


def _label(cell: str) -> float | str:
    return float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else cell


def _are_labels(cells: tuple[str, ...], ell: np.ndarray, corner: str) -> bool:
    """A matrix that is one band too large must not pass for one with labels."""
    labels = set(map(_label, cells))
    return not NUMBER.fullmatch(corner) or labels in (set(ell.tolist()), set(range(ell.size)))
