"""What a fit assumes by default, which goes by where its data came from, and how it says so."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import InputError
from ..models.library import OWN_TEMPLATE, as_model
from ..models.model import Model
from ..observation.bandpowers import Bandpowers
from ..observation.measurements import Constraint
from ..observation.setups import Setup
from ..observation.spectra.spectra import Spectra
from ..simulations import loreli

Data = Bandpowers | Spectra


def default_model(data: Data | None, setup: Setup, named: Iterable[str]) -> Model:
    """`named` is the parameters that the options speak of. Only the stand-in has galaxies."""
    if data is not None and data.made_by:
        return data.made_by.model()
    is_simulated = data is not None and data.truth and _simulates(data, as_model("stand-in"))
    has_galaxies = is_simulated or {*named} & {*loreli.DOMAIN.names}
    return as_model("stand-in" if setup.published_error or has_galaxies else "wide")


def _simulates(data: Data, model: Model) -> bool:
    """Only a simulation has true values for all of a model's parameters."""
    return {*model.domain.names} - {*model.domain.held} <= {*data.truth}


def is_sky(data: Data, model: Model, setup: Setup, constraints: Iterable[Constraint]) -> bool:
    if data.made_by or _simulates(data, model):
        return bool(data.made_by and data.made_by.sky)
    # The paper's set-up compares with simulations as they are.
    return not setup.published_error or any(constraint.observed for constraint in constraints)


def check_together(
    data: Data, model: Model, setup: Setup, constraints: Iterable[Constraint]
) -> None:
    for constraint in constraints:
        if constraint.observed and constraint.observed == data.observed:
            raise InputError(
                f"these data and {constraint.name} cannot be combined: they share {data.observed}"
            )
    if not isinstance(data, Spectra):
        if model.name == OWN_TEMPLATE:
            raise InputError("the model 'template' goes with a telescope's spectra, which have one")
    elif setup.published_error:
        raise InputError("a telescope's spectra need the realistic set-up")
    elif not model.smooth:
        raise InputError(
            "a model for a telescope's spectra must be smooth in ell: give smooth=True"
        )


def heading(
    setup: Setup, data: Bandpowers, fixed: Mapping[str, Any], model: str, assumptions: Iterable[str]
) -> tuple[str, ...]:
    """What was fitted and with what, for the top of a report."""
    survey = f", survey {data.survey}" if data.survey else ""
    held = ", ".join(
        f"each fit's {name}" if np.ptp(value) else f"{name} = {np.min(value):g}"
        for name, value in fixed.items()
    )
    return (
        f"Set-up {setup.name}{survey}" + (f"; holding {held}" if held else ""),
        f"Model: {model}",
        f"Data: {data.origin}",
        *assumptions,
    )
