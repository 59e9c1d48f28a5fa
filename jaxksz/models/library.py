"""The library's models by name, and whatever a user gives as `model=`."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from .._core.checks import choose, fresh
from .._core.io.files import PathLike
from ..errors import InputError
from .emulation.emulator import Emulator
from .model import PIVOT, Model
from .parametric import parametric_model
from .stand_in import StandIn, source_model
from .wide import WideModel

OWN_TEMPLATE = "the data set's own kSZ template, with a free amplitude"


def _own_template() -> Model:
    """The spectra supply the shape, so this is needed at one multipole alone."""
    return Model(
        _amplitude, {"ksz_3000": (0, 40)}, name=OWN_TEMPLATE, ell_range=(PIVOT, PIVOT), smooth=True
    )


def _amplitude(parameters: dict[str, Any], _: Any) -> Any:
    return parameters["ksz_3000"]


MODELS: dict[str, Callable[[], Model]] = {
    "stand-in": lambda: Model.of(Emulator.load()),
    "21cmfast": lambda: Model.of(Emulator.load("21cmfast")),
    "wide": WideModel,
    "parametric": parametric_model,
    "joint": partial(parametric_model, joint=True),
    "sources": source_model,
    "joint-sources": partial(source_model, joint=True),
    "template": _own_template,
}


def as_model(model: Any = None, emulator: Emulator | PathLike | None = None) -> Model:
    """From a `Model`, a `StandIn`, an `Emulator` or its file, or a name in `MODELS`."""
    if model is not None and emulator is not None:
        raise InputError("give either model or emulator")
    if emulator is not None:
        return Model.of(emulator if isinstance(emulator, Emulator) else Emulator.load(emulator))
    model = "stand-in" if model is None else model
    if isinstance(model, Model | Emulator | StandIn):
        return Model.of(model)
    if not isinstance(model, str | Path):
        hint = ": wrap a function as Model(function, parameters)" * callable(model)
        raise InputError(f"model must be a Model or its name, not {type(model).__name__}{hint}")
    if model not in MODELS and Path(model).suffix:
        return as_model(emulator=model)
    choose("model", model, MODELS)
    return fresh(_built(model))


@cache
def _built(name: str) -> Model:
    return MODELS[name]()
