"""What commands share: their options, their folder and the report that they hand back."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..files import replacing

NOT_CONVERGED = 3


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


def model_options(options: Namespace) -> dict[str, Any]:
    return {
        "setup": options.setup,
        "template": options.template,
        "fixed": by_name(options.fix),
        "free": options.free or (),
    }


def out_folder(options: Namespace) -> Any:
    if options.out is None:
        return None
    Path(options.out).mkdir(parents=True, exist_ok=True)
    return Path(options.out)


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=130)
