"""What the models that run the kSZ integral share: a free cosmology, and the gas."""

import abc
from collections.abc import Mapping
from typing import Any

import equinox as eqx

from .._core.checks import replaced
from .._core.domain import Domain, Parameter
from .._core.module import Module
from ..physics.cosmology.emulated import PLANCK18, Cosmology
from ..physics.electrons import GasBias
from ..simulations.conventions import Conventions
from ..simulations.model_error import DERIVED, ModelError
from .model import Model
from .prediction import Prediction

# Planck 2018 VI, Table 2. Freed, each is flat over a little more than ten of these to each side.
_PLANCK_SIGMA = {"H0": 0.54, "ombh2": 0.00015, "omch2": 0.0012, "A_s": 0.03e-9, "n_s": 0.0042}
_COSMOLOGY = tuple(
    Parameter(
        name, centre - 11 * _PLANCK_SIGMA[name], centre + 11 * _PLANCK_SIGMA[name], held=centre
    )
    for name, centre in PLANCK18.items()
)
_GAS = (
    Parameter("k_f", 2.0, 20.0, log=True, held=float(GasBias().k_f)),
    Parameter("g", 0.25, 2.0, log=True, held=float(GasBias().g)),
)
# Published late signals are as little as half of ours, which no gas profile in our range gives.
_LATE_SCALE = Parameter("late_scale", 0.3, 1.5, held=1.0)


class Integral(Module):
    """A model's function. `cosmology` is the user's tables, or None to use the parameters."""

    cosmology: eqx.AbstractVar[Any]
    joint: eqx.AbstractVar[bool]

    @abc.abstractmethod
    def solve(self, point: Mapping[str, Any], ell: Any, cosmology: Any, gas: Any) -> Prediction:
        """With the late signal, whether or not it is wanted."""

    def __call__(self, point: Mapping[str, Any], ell: Any) -> Prediction:
        cosmology = self.cosmology or Cosmology(**{name: point[name] for name in PLANCK18})
        gas = GasBias(point["k_f"], point["g"]) if "g" in point else None
        found = self.solve(point, ell, cosmology.solved(), gas)
        if not self.joint:
            return found.without_late()
        return replaced(found, late=point["late_scale"] * found.late)


class IntegralModel(Model):
    """`own` is the domain without the gas and the cosmology, which are held unless freed."""

    def __init__(
        self,
        function: Integral,
        name: str,
        own: Domain,
        ell_range: tuple[float, float],
        *,
        with_gas: bool = False,
        error: ModelError | None = None,
        conventions: Conventions | None = None,
    ) -> None:
        joint, tables = function.joint, function.cosmology is not None
        shared = _GAS * (with_gas or joint) + (_LATE_SCALE,) * joint + _COSMOLOGY * (not tables)
        self.function, self.domain = function, Domain((*own.parameters, *shared), own.strip)
        self.name = f"{name}, through the integral"
        self.name += ", with its own late signal" * joint + ", in the user's cosmology" * tables
        self.ell_range, self.smooth = (float(ell_range[0]), float(ell_range[1])), True
        derived = [name for name in DERIVED if name not in own.names]
        self.returns = ("patchy", *(["late"] if joint else []), *derived, "history")
        self.nuisances = (*own.held, *(("k_f", "g", "late_scale") if joint else ()))
        self.error, self.conventions = error, conventions
        self.from_simulations = conventions is not None

    __hash__ = Model.__hash__
