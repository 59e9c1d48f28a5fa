"""What a command hands back to be printed."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..errors import InputError


class Report(NamedTuple):
    json: Any
    text: str
    warnings: Sequence[str] = ()
    status: int = 0


def by_name(pairs: Iterable[tuple[str, float]] | None) -> dict[str, float]:
    values: dict[str, float] = {}
    for name, value in pairs or ():
        if name in values:
            raise InputError(f"{name} is given twice")
        values[name] = value
    return values
