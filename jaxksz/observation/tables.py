"""Numbers from text tables, as people and spreadsheets save them."""

import csv
import itertools
import math
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..files import PathLike, check_readable

FORMAT_VERSION = 1
_TABLE_MIB, _MATRIX_MIB = 2, 128
_MAX_TITLE_LINES = 1000
_NAMES = {
    "ell": "ell|l|leff|elleff|multipoles?",
    "d_ell": "dell|dl|bandpowers?",
    "sigma": "(sigma|err|error|uncertainty)(dell|dl)?|(dell|dl)(sigma|err|error)",
}
_NUMBER = re.compile(r"[+-]?((\d+([.,]\d*)?|[.,]\d+)([ed][+-]?\d+)?|nan|inf(inity)?)", re.I)
_SPOILT_NUMBER = re.compile(r"[-+.]*\d.*|[-?]+|n/?a|null|none", re.I)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|```")  # a spreadsheet's #N/A is a spoilt value
_BRACKETS = re.compile(r"[\[(]([^\[\]()]*)[\])]")
_OTHER_UNIT = re.compile(r"[mn]?k(cmb)?2")


class _Line(NamedTuple):
    number: int
    text: str


def read_columns(path: PathLike, *, needs_sigma: bool, max_rows: int) -> dict[str, np.ndarray]:
    """The columns ell, d_ell and sigma: by name under a header, and otherwise in that order."""
    above, rows = _split(path, _lines(path, _TABLE_MIB), max_rows)
    wanted, width = list(_NAMES) if needs_sigma else ["ell", "d_ell"], len(rows[0][1])
    header = _header(path, above, width)
    if header is None and not len(wanted) <= width <= len(_NAMES):
        raise InputError(f"{path} has {width} columns and no header; expected ell, D_ell, sigma")
    header = header or list(_NAMES)[:width]
    for name in _NAMES:
        if header.count(name) > 1 or (name in wanted and name not in header):
            raise InputError(f"{path}: the header must name one column {name.replace('d_', 'D_')}")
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
    _, rows = _split(path, _lines(path, _MATRIX_MIB), max_rows)
    return np.array(
        [[_number(path, line, cell, "a value") for cell in cells] for line, cells in rows]
    )


def _lines(path: PathLike, max_mib: int) -> list[_Line]:
    """The lines that hold more than separators."""
    file = check_readable(path)
    if file.stat().st_size > max_mib << 20:
        raise InputError(f"{path} is larger than the limit of {max_mib} MiB")
    text = file.read_text(encoding="utf-8-sig", errors="replace")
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
    text = re.sub(r",?\t+", "\t", text)
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell too long to be a number or a name
        return [text]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _split(
    path: PathLike, lines: list[_Line], max_rows: int
) -> tuple[list[_Line], list[tuple[_Line, list[str]]]]:
    """The lines above the numbers, and the rows of numbers with their cells."""
    pairs = enumerate(itertools.pairwise(["", *(line.text for line in lines[:_MAX_TITLE_LINES])]))
    start = next((index for index, (above, text) in pairs if _is_row(text, above)), None)
    if start is None:
        raise InputError(f"{path} has no rows of numbers")
    below = [line for line in lines[start:] if not _COMMENT.match(line.text)]
    if len(below) > max_rows:
        raise InputError(f"{path} has {len(below)} rows; the limit is {max_rows}")
    rows = [(line, _cells(line.text)) for line in below]
    for line, cells in rows:
        if len(cells) != len(rows[0][1]):
            raise InputError(
                f"{path}, line {line.number}: {len(cells)} values,"
                f" but line {rows[0][0].number} has {len(rows[0][1])}"
            )
    return lines[:start], rows


def _is_row(text: str, above: str) -> bool:
    """Whether a line is data. A spoilt first row must not pass for a title, and so be lost."""
    words = re.findall(r'[^\s,;|"]+', text.partition(" #")[0])
    if _COMMENT.match(text) or not words:
        return False
    numeric = [bool(_NUMBER.fullmatch(word)) for word in words]
    if 2 * sum(numeric) > len(words):
        return True
    if numeric[0] and all(_SPOILT_NUMBER.fullmatch(word) for word in words[1:3]):
        return True
    return any(numeric) and {"ell", "d_ell"} <= set(_column_names(above))


def _plain(text: str) -> str:
    return re.sub(
        r"[\s_\-^{}$\\*.]", "", text.lower().replace("\N{GREEK SMALL LETTER SIGMA}", "sigma")
    )


def _column_names(text: str) -> list[str]:
    cells = [_plain(cell) for cell in _cells(_BRACKETS.sub("", text.lstrip("#% ")))]
    return [
        next((name for name, spelling in _NAMES.items() if re.fullmatch(spelling, cell)), cell)
        for cell in cells
    ]


def _header(path: PathLike, above: list[_Line], width: int) -> list[str] | None:
    """The columns' standard names, from the last line above the numbers that reads as a header."""
    for unit in (unit for line in above[-2:] for unit in _BRACKETS.findall(line.text)):
        if _OTHER_UNIT.fullmatch(_plain(unit)):
            raise InputError(f"{path}: the unit must be uK^2, not {unit!r}")
    for line in reversed(above):
        names = _column_names(line.text)
        known = [name for name in names if name in _NAMES]
        if len(names) == width and ("ell" in known or len(known) > 1):
            return names
        if len(known) == width:  # as in "columns: ell D_ell sigma"
            return known
        if "ell" in known and len(known) > 1 and line is above[-1] and len(names) <= width + 1:
            raise InputError(f"{path}: the header has {len(names)} columns; the rows have {width}")
    return None


def _number(path: PathLike, line: _Line, cell: str, name: str) -> float:
    if not _NUMBER.fullmatch(cell):
        fault = f"{cell[:30]!r}, which is not a number"
    elif name == "ell" and re.fullmatch(r"\d{1,2}[.,]\d{3}", cell):
        fault = f"{cell}, which is ambiguous; write it without a thousands mark"
    elif math.isfinite(value := float(cell.lower().replace(",", ".").replace("d", "e"))):
        return value
    else:
        fault = "NaN" if math.isnan(value) else "infinite"
    raise InputError(f"{path}, line {line.number}: {name} is {fault}")
