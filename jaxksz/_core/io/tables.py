"""The one reader of text tables, as people and spreadsheets save them.

It finds the header, the rows of numbers and the notes around them. Whatever those say is understood
or refused, never ignored: columns go by position only where there is no header.
"""

import csv
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from . import units
from .files import PathLike, blaming, check_readable
from .writing import first_bytes

FORMAT_VERSION = 2
STAMP = "# jaxksz band powers, format version"
TAG = "# jaxksz record"
NUMBER = re.compile(r"[+-]?((\d+([.,]\d*)?|[.,]\d+)([ed][+-]?\d+)?|nan|inf(inity)?)", re.I)
ELL = r"(eff|mean)?(multipoles?(moment)?(ell|l)?|ells?|els?|l[sb]?)(eff\w*|cent\w*|mid|mean|bin)?"
_MAX_TITLE_LINES = 1000
_TAG = re.compile(rf'"?{TAG} ([^\s,;|"]+)', re.I)
_SPOILT_NUMBER = re.compile(
    r"[-+.]*\d.*|[-?]+|#?n/?a|null|none|#[a-z/0]+[!?]|" + NUMBER.pattern, re.I
)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|```")  # a spreadsheet's #N/A is a spoilt value
_PROSE = re.compile(r"[:=]|(^| )(\d[\d.%-]*|of|for|from|the|in|with|and|by|band powers)( |$)")
_INDEX = re.compile(r"|index|unnamed: 0")  # what pandas calls its row labels
_ECSV_UNIT = re.compile(r"name: '?([^,'\n]+)'?[,\s#]+unit: '?([^,'}\n]+)")


class Line(NamedTuple):
    number: int
    text: str


class Table:
    """A text file's rows of numbers, with what it says about them.

    Attributes:
        header: each column's name and any unit, in lower case. None if there is no header.
        notes: the titles and comments, in lower case.
        stamp, tag: the lines in which our own files say where they came from, or "".
    """

    def __init__(self, path: PathLike, *, max_rows: int, max_mib: int) -> None:
        self.path, lines = path, read_lines(path, max_mib)
        self.stamp = lines.pop(0).text if lines[0].text.startswith(STAMP) else ""
        if self.stamp and not re.match(rf"{STAMP} [1-{FORMAT_VERSION}]\b", self.stamp):
            raise InputError(f"{path}: its format version is newer than this jaxksz reads")
        tags = {line: _TAG.match(line.text) for line in lines[:_MAX_TITLE_LINES]}
        self.tag = next((found[1] for found in tags.values() if found), "")
        lines = [line for line in lines if not tags.get(line)]
        texts = ["", *(line.text for line in lines[:_MAX_TITLE_LINES])]
        start = next((i for i, text in enumerate(texts[1:]) if _is_row(text, texts[i])), None)
        if start is None:
            raise InputError(f"{path} has no rows of numbers")
        self.lines = [line for line in lines[start:] if not _COMMENT.match(line.text)]
        if len(self.lines) > max_rows:
            raise InputError(f"{path} has {len(self.lines)} rows; the limit is {max_rows}")
        rows = [_cells(line.text) for line in self.lines]
        for line, cells in zip(self.lines, rows, strict=True):
            if len(cells) != len(rows[0]):
                raise InputError(
                    f"{path}, line {line.number}: {len(cells)} values,"
                    f" but line {self.lines[0].number} has {len(rows[0])}"
                )
        self.columns = list(zip(*rows, strict=True))
        # Blank columns at the left, as from a tab or a bar that starts each line, hold nothing.
        margin = next(place for place, cells in enumerate(self.columns) if any(cells))
        self.columns = self.columns[margin:]
        notes = [text.lower().lstrip("#% ") for text in texts[1 : start + 1]]
        self.header = self._take_header(notes, margin)
        notes += [line.text.lower() for line in lines[start:] if _COMMENT.match(line.text)]
        self.notes = "\n".join(notes)

    def _take_header(self, above: list[str], margin: int) -> list[str] | None:
        """Remove the header from the lines above the rows, and join each column's unit to it.

        It is the last line that names ell, or else the last with a name for each column that is
        not a sentence.
        """
        width = len(self.columns)
        names = [_names(text, width, margin) for text in above]
        fitting = [index for index, own in enumerate(names) if len(own) == width]
        with_ell = [index for index in fitting if any(map(is_ell, names[index]))]
        found = max(with_ell or [i for i in fitting if _may_be_header(above[i])], default=None)
        if found is None:
            for text, own in zip(above, names, strict=True):
                if len(own) > 1 and not _PROSE.search(text) and _is_technical(text, own):
                    raise InputError(
                        f"{self.path}: the header has {len(own)} columns; the rows have {width}"
                    )
            return None
        header, stated = names[found], dict(_ECSV_UNIT.findall("\n".join(above)))
        for row in names[found + 1 :]:  # of units
            if len(row) == width and not _PROSE.search(" ".join(row)):
                stated |= {n: unit for n, unit in zip(header, row, strict=True) if units.has(unit)}
        del above[found]
        return [f"{n} [{stated[n].strip('[]()')}]" if n in stated else n for n in header]

    def numbers(self, place: int, name: str) -> np.ndarray:
        """One column, whose `name` is for messages."""
        return numbers(self.path, self.lines, self.columns[place], name)

    def multipoles(self, place: int) -> np.ndarray:
        """1.500 can be 1500, unless a cell such as 1500.000 shows that the mark is decimal."""
        cells = self.columns[place]
        if not any(re.fullmatch(r"\d{3,}[.,]\d{3}", cell) for cell in cells):
            for line, cell in zip(self.lines, cells, strict=True):
                if re.fullmatch(r"\d{1,2}[.,]\d{3}", cell):
                    raise InputError(
                        f"{self.path}, line {line.number}: ell is {cell}, which is ambiguous;"
                        " write it without a thousands mark"
                    )
        return self.numbers(place, "ell")

    def place(self, name: str, spellings: str, position: int) -> int:
        """Of the one column whose name fits the pattern; with no header, that `position`."""
        if self.header is None:
            if position >= len(self.columns):
                raise InputError(f"{self.path} has no column {position + 1}, for {name}")
            return position
        places = [i for i, own in enumerate(self.header) if is_spelt(own, spellings)]
        if len(places) != 1:
            raise InputError(
                f"{self.path}: the header must name one column {name};"
                f" it has {', '.join(self.header)}"
            )
        return places[0]

    def against_ell(self) -> tuple[np.ndarray, dict[int, str]]:
        """The multipoles, and the other numeric columns' names by place; or their numbers."""
        place = self.place("ell (or l, els or multipole)", ELL, 0)
        header = self.header or list(map(str, range(len(self.columns))))
        return self.multipoles(place), {
            index: name
            for index, name in enumerate(header)
            if index != place and not _INDEX.fullmatch(name)
            if any(map(NUMBER.fullmatch, self.columns[index]))
        }


def read_lines(path: PathLike, max_mib: int) -> list[Line]:
    """The lines that hold more than separators."""
    with blaming(path):
        content = first_bytes(check_readable(path), (max_mib << 20) + 1)
    if len(content) > max_mib << 20:
        raise InputError(f"{path} is larger than the limit of {max_mib} MiB")
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it again as UTF-8")
    text = re.sub("[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", text)  # or 10² would become 102
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    numbered = enumerate(text.splitlines(), 1)
    lines = [Line(index, line.strip(" ")) for index, line in numbered if line.strip(' \t,;|"')]
    if not lines:
        raise InputError(f"{path} is empty")
    return lines


def numbers(path: PathLike, lines: Sequence[Line], cells: Sequence[str], name: str) -> np.ndarray:
    spelt = "\n".join(cells).lower().replace(",", ".").replace("d", "e").split("\n")
    with suppress(ValueError):
        if np.isfinite(values := np.array(spelt, float)).all():
            return values
    row = [bool(NUMBER.fullmatch(x)) and np.isfinite(float(x)) for x in spelt].index(False)
    fault = "NaN" if spelt[row] == "nan" else f"{cells[row][:30]!r}, which is not a number"
    raise InputError(f"{path}, line {lines[row].number}: {name} is {fault}")


def letters(name: str) -> str:
    """A column's name without its unit, its spaces, or the marks of LaTeX and of quoting."""
    name = units.without(name).replace("\N{GREEK SMALL LETTER SIGMA}", "sigma")
    return re.sub(
        r"\\(mathrm|rm|text)|(?<=[a-z])-(?=[a-z])|(?<=1)-|[\s_^{}$\\*.'\"()\[\]]", "", name
    )


def is_spelt(name: str, spellings: str) -> bool:
    return bool(re.fullmatch(spellings, letters(name).rstrip("-")))


def is_ell(name: str) -> bool:
    return is_spelt(name, ELL)


def _cells(text: str) -> list[str]:
    text = text.partition(" #")[0]
    # A comma separates cells only if nothing else does: otherwise it is a decimal mark.
    separator = next((mark for mark in ";|\t," if mark in text.strip()), " ")
    text = re.sub(r",?\t+", "\t", text) if separator == "\t" else text
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell too long to be a number or a name
        return [text]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _names(text: str, width: int, margin: int = 0) -> list[str]:
    """A line's cells, if it were a header. Between spaces, a unit belongs to the name before it."""
    text = re.sub(r"^\W*(columns?|units?)\s*:\s*", "", text)
    if re.fullmatch(r"(\s*\[[^\[\]]*\])+\W*", text):
        return re.findall(r"\[([^\[\]]*)\]", text)
    names = [name.strip('# "') for name in _cells(text)]
    if len(names) != width and not re.search(r"[,;|\t]", text.strip()):
        words = re.findall(r"\S+(?:\s+(?:\[[^\]]*\]|\([^)]*\)|in \S?k\S+))*", text)
        names = next((own for own in (re.split(" {2,}", text), words) if len(own) == width), words)
    names = names if any(names[:margin]) else names[margin:]
    return names + [""] * (1 < len(names) == width - 1 and text.endswith((",", ";")))


def _may_be_header(text: str) -> bool:
    is_divided = re.search(r"[,;|\t]", text.strip(" \t,;|")) and not re.search("[:=]", text)
    return bool(re.search(r"\w", text) and (is_divided or not _PROSE.search(text)))


def _is_technical(text: str, names: list[str]) -> bool:
    """Whether a line has what a header has, and a title lacks."""
    if is_ell(names[0]) or re.search(r"(?<![a-z])(err(ors?)?|sigma|var(iance)?)(?![a-z])", text):
        return True
    return any(map(is_ell, names)) and bool(re.search(r"[,;|\t_]|\b[cdn]l\b", text))


def _is_row(text: str, above: str) -> bool:
    """Whether a line is data. A spoilt first row must not pass for a title, and so be lost."""
    words = re.findall(r'[^\s,;|"]+', text.partition(" #")[0])
    numeric = [bool(NUMBER.fullmatch(word)) for word in words]
    if _COMMENT.match(text) or not any(numeric) or any(map(is_ell, words[:2])):
        return False
    spoilt = any(numeric[:2]) and all(map(_SPOILT_NUMBER.fullmatch, words[:3]))
    names = _names(above.lower().lstrip("#% "), len(_cells(text)))
    under_header = len(names) > 1 and any(map(is_ell, names)) and not units.has(text.lower())
    return 2 * sum(numeric) > len(words) or spoilt or under_header
