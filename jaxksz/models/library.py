"""The library's models by name, and whatever a user gives as `model=`."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from .._core.checks import choose, fresh
from .._core.io.files import PathLike
from ..errors import InputError
from .emulation.emulator import Emulator
from .model import Model
from .parametric import parametric_model
from .stand_in import StandIn, source_model
from .wide import WideModel

MODELS: dict[str, Callable[[], Model]] = {
    "stand-in": lambda: Model.of(Emulator.load()),
    "21cmfast": lambda: Model.of(Emulator.load("21cmfast")),
    "wide": WideModel,
    "parametric": parametric_model,
    "joint": partial(parametric_model, joint=True),
    "sources": source_model,
    "joint-sources": partial(source_model, joint=True),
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
