"""Numbers from text tables, as people and spreadsheets save them."""

import csv
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..files import PathLike

FORMAT_VERSION = 1
MAX_BYTES = 128 * 2**20
_NAMES = {
    "ell": "ell|l|leff|elleff|multipole",
    "d_ell": "dell|dl",
    "sigma": "(sigma|err|error)(dell|dl)?|(dell|dl)(sigma|err|error)",
}
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_UNIT = re.compile(r"\s*[\[(]([^\[\]()]*)[\])]")
_MICROKELVIN_SQUARED = re.compile(r"((u|μ|mu|micro|\ufffd)k2|dell|dl)?")


class _Line(NamedTuple):
    number: int
    text: str


def read_columns(path: PathLike, *, needs_sigma: bool, max_rows: int) -> dict[str, np.ndarray]:
    """The columns ell, d_ell and sigma: by name under a header, and otherwise in that order."""
    lines = _lines(path)
    wanted = list(_NAMES) if needs_sigma else ["ell", "d_ell"]
    start = _first_row(path, lines)
    above, rows = lines[:start], _rows(path, lines[start:], max_rows)
    width = len(rows[0][1])
    header = next(filter(None, (_header(path, line) for line in reversed(above))), None)
    if header is None:
        if above and not above[-1].text.startswith("#") and len(_cells(above[-1].text)) == width:
            _refuse_unknown_header(path, above[-1])
        if not len(wanted) <= width <= len(_NAMES):
            raise InputError(
                f"{path} has {width} columns and no header; expected ell, D_ell, sigma"
            )
        header = list(_NAMES)[:width]
    for name in _NAMES:
        if header.count(name) > 1 or (name in wanted and name not in header):
            raise InputError(f"{path}: the header needs one column each for {', '.join(wanted)}")
    if len(header) != width:
        raise InputError(f"{path}: the header has {len(header)} columns, but the rows have {width}")
    columns = {
        name: np.array([_number(path, line, cells[index], name) for line, cells in rows])
        for index, name in enumerate(header)
        if name in _NAMES
    }
    values, counts = np.unique(columns["ell"], return_counts=True)
    if counts.max() > 1:
        raise InputError(f"{path}: ell = {values[counts.argmax()]:g} is listed more than once")
    return columns


def read_matrix(path: PathLike, *, max_rows: int) -> np.ndarray:
    lines = _lines(path)
    rows = _rows(path, lines[_first_row(path, lines) :], max_rows)
    return np.array(
        [[_number(path, line, cell, "a value") for cell in cells] for line, cells in rows]
    )


def _lines(path: PathLike) -> list[_Line]:
    """The lines that hold more than separators."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    if Path(path).stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it again as UTF-8")
    version = re.match(r"# jaxksz band powers, format version (\d{1,9})", text)
    if version and int(version[1]) > FORMAT_VERSION:
        raise InputError(f"{path}: format version {version[1]} is newer than this jaxksz reads")
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    numbered = enumerate(text.split("\n"), 1)
    lines = [_Line(number, line.strip(" ")) for number, line in numbered if line.strip(' \t,;|"')]
    if not lines:
        raise InputError(f"{path} is empty")
    return lines


def _cells(text: str) -> list[str]:
    text = text.partition(" #")[0]
    # A comma separates cells only if nothing else does: otherwise it is a decimal mark.
    separator = next((mark for mark in ";|\t," if mark in text.strip()), " ")
    if separator == "\t":
        text = re.sub(r",?\t+", "\t", text)
    cells = [
        cell.strip()
        for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _first_row(path: PathLike, lines: list[_Line]) -> int:
    """Titles and headers end at the first line that is mostly numbers, or starts with a lone one."""
    for index, line in enumerate(lines):
        if line.text.startswith("#"):
            continue
        numeric = [bool(_NUMBER.fullmatch(word)) for word in re.findall(r'[^\s,;|"]+', line.text)]
        below_header = index > 0 and _header(path, lines[index - 1]) is not None
        if 2 * sum(numeric) > len(numeric) or (any(numeric) and below_header):
            return index
        if numeric[:1] == [True] and len(numeric) <= len(_NAMES):
            return index
    raise InputError(f"{path} has no rows of numbers")


def _rows(path: PathLike, lines: list[_Line], max_rows: int) -> list[tuple[_Line, list[str]]]:
    lines = [line for line in lines if not line.text.startswith("#")]
    if len(lines) > max_rows:
        raise InputError(f"{path} has {len(lines)} rows; the limit is {max_rows}")
    rows = [(line, _cells(line.text)) for line in lines]
    for line, cells in rows:
        if len(cells) != len(rows[0][1]):
            raise InputError(
                f"{path}, line {line.number}: {len(cells)} columns,"
                f" but line {rows[0][0].number} has {len(rows[0][1])}"
            )
    return rows


def _plain(text: str) -> str:
    return re.sub(r"[\s_\-^{}$\\*.]", "", text.lower().replace("σ", "sigma"))  # noqa: RUF001


def _header(path: PathLike, line: _Line) -> list[str] | None:
    """The columns' standard names, if this line names the multipole and another column."""
    cells = [_plain(cell) for cell in _cells(_UNIT.sub("", line.text.lstrip("#% ")))]
    names = [
        next((name for name, spelling in _NAMES.items() if re.fullmatch(spelling, cell)), cell)
        for cell in cells
    ]
    if "ell" not in names or len({*names} & {*_NAMES}) < 2:
        return None
    for unit in _UNIT.findall(line.text):
        if not _MICROKELVIN_SQUARED.fullmatch(_plain(unit)):
            raise InputError(f"{path}, line {line.number}: the unit must be uK^2, not {unit!r}")
    return names


def _refuse_unknown_header(path: PathLike, line: _Line) -> None:
    raise InputError(
        f"{path}, line {line.number}: cannot tell the columns from {line.text[:60]!r};"
        " name them ell, D_ell, sigma"
    )


def _number(path: PathLike, line: _Line, cell: str, name: str) -> float:
    where = f"{path}, line {line.number}"
    if not _NUMBER.fullmatch(cell):
        raise InputError(f"{where}: {name} is {cell[:30]!r}, which is not a number")
    if name == "ell" and re.fullmatch(r"\d{1,2}[.,]\d{3}", cell):
        raise InputError(f"{where}: ell = {cell} is ambiguous; write it without a thousands mark")
    value = float(cell.lower().replace(",", ".").replace("d", "e"))
    if not np.isfinite(value):
        raise InputError(f"{where}: {name} is {'NaN' if np.isnan(value) else 'infinite'}")
    return value
