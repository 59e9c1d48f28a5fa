"""The parametric model of Gorce et al. 2020: a power-law history, and bubbles of one size."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._core.checks import fresh, is_traced, replaced
from .._core.domain import Domain, Parameter, Strip
from .._core.io.files import bundled_table
from .._core.module import Module
from ..errors import InputError
from ..physics.cosmology.tabulated import TabulatedCosmology
from ..physics.electrons import GorceElectrons
from ..physics.histories import PowerLawHistory
from ..physics.ksz import ELL_MAX, ELL_MIN, ksz_spectrum
from ..physics.optical_depth import optical_depth
from ..simulations.model_error import ModelError
from .integrals import Integral, IntegralModel
from .interpolation import Polynomials
from .model import Model
from .prediction import Prediction

_NAME = "the parametric model of Gorce et al. 2020"
BUBBLES = "log10_bubble_power"
_LEAD = "z_mid - z_end"
# The nodes along each axis that a part depends on.
PATCHY_NODES = {
    "k_f": 6,
    "g": 6,
    "z_end": 7,
    _LEAD: 10,
    "log10_alpha0": 7,
    BUBBLES: 12,
    "kappa": 12,
}
_LATE_NODES = {"z_end": 7, "k_f": 10, "g": 10}
_BATCH, _MOST_MULTIPOLES = 128, 128
Range = tuple[float, float]


def parametric_model(
    *,
    joint: bool = False,
    z_end: Range = (4.5, 8.0),
    lead: Range = (0.25, 4.5),
    log10_alpha0: Range = (3.0, 4.5),
    kappa: Range = (0.04, 0.2),
    cosmology: TabulatedCosmology | None = None,
) -> Model:
    """`PowerLawHistory` and `GorceElectrons`, with flat priors; in ln kappa for kappa.

    `GasBias`'s and `Cosmology`'s parameters are held, unless a fit frees them.

    Args:
        joint: take the late signal from the same history and gas, not from the template.
        lead: the range of z_mid - z_end.
        cosmology: tables to use in place of `Cosmology`.

    Example:
        fit(data, model=parametric_model(kappa=(0.02, 0.5)), key=key)
    """
    ends, strip = Parameter("z_end", *z_end), Parameter("z_mid - z_end", *lead)
    own = (
        Parameter("z_mid", ends.lower + strip.lower, ends.upper + strip.upper),
        ends,
        Parameter("log10_alpha0", *log10_alpha0),
        Parameter("kappa", *kappa, log=True),
    )
    for corner in "lower", "upper":  # the physics refuses what it cannot do
        at = [getattr(parameter, corner) for parameter in own]
        PowerLawHistory(*at[:2]), GorceElectrons(*at[2:])
    if ends.lower < 2:
        raise InputError(f"z_end must stay above 2, not reach {ends.lower:g}")
    domain = Domain(own, Strip("z_mid", "z_end", -1.0, *lead))
    return ParametricModel(Parametric(cosmology, joint), domain, _NAME, "parametric")


class Parametric(Integral):
    cosmology: Any
    joint: bool = eqx.field(static=True)

    def solve(self, point: Mapping[str, Any], ell: Any, cosmology: Any, gas: Any) -> Prediction:
        history = PowerLawHistory(point["z_mid"], point["z_end"])
        if BUBBLES in point:
            log10_alpha0 = point[BUBBLES] - 3 * jnp.log10(point["kappa"])
        else:
            log10_alpha0 = point["log10_alpha0"]
        electrons = GorceElectrons(log10_alpha0, point["kappa"], gas=gas)
        spectrum = ksz_spectrum(ell, history, electrons, cosmology=cosmology)
        tau = optical_depth(history, cosmology=cosmology)
        return _predicted(spectrum.patchy, spectrum.late, tau, history)


def _predicted(patchy: Any, late: Any, tau: Any, history: PowerLawHistory) -> Prediction:
    derived = {"tau": tau, "z_mid": history.z_mid, "duration": history.duration}
    return Prediction(patchy, late, derived, history, has_late=True)


class ParametricModel(IntegralModel):
    tolerance: ClassVar[float] = 3e-4
    """Of the polynomials, in ln D_ell and ln tau, at the worst of the points checked."""

    def __init__(self, function: Parametric, own: Domain, name: str, error: str) -> None:
        """`error` names the bundled one, which was measured against simulations."""
        table = bundled_table("parametric_errors")
        measured = replaced(ModelError.from_arrays(table, error), ell=tuple(table["ell"].tolist()))
        super().__init__(function, name, own, (ELL_MIN, ELL_MAX), with_gas=True, error=measured)

    __hash__ = Model.__hash__

    def is_cheap(self, fixed: Mapping[str, Any]) -> bool:
        return self.needs_template and {*self.domain.held} <= {*fixed}

    def for_sampling(self, ell: Any, fixed: Mapping[str, Any]) -> Any:
        """With the cosmology held, polynomials follow the integral at less cost."""
        exact = self.at(ell, fixed)
        held = dict(exact.predict.constants)
        free = tuple(name for name in self.domain.held if name not in held)
        if {*free} - {"k_f", "g", "late_scale"} or is_traced(*jax.tree.leaves(self)):
            return exact
        gas = tuple(name for name in free if name != "late_scale")
        return fresh(self.polynomials(tuple(ell.tolist()), gas)) or exact

    def polynomials(self, ell: tuple[float, ...], gas: tuple[str, ...]) -> "Interpolated | None":
        """`gas` names those of its parameters that are not held."""
        if len(ell) > _MOST_MULTIPOLES:
            return None
        build = _interpolated if self.function.cosmology is None else _interpolated.__wrapped__
        return build(self, ell, gas)

    def axes(self, gas: tuple[str, ...]) -> dict[str, Parameter]:
        """The ranges that the polynomials span."""
        held, strip = {*self.domain.held} - {*gas}, self.domain.strip
        assert strip is not None
        ranges = {p.name: p for p in self.domain.parameters if p.name not in held}
        return ranges | {_LEAD: Parameter(_LEAD, strip.lower, strip.upper, log=True)}


class Series(Module):
    """Polynomials for the logarithms of a spectrum, and for the patchy one then of tau."""

    polynomials: Polynomials
    axes: Domain = eqx.field(static=True)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        cube = self.axes.to_cube({**values, _LEAD: values["z_mid"] - values["z_end"]})
        return jnp.exp(self.polynomials(cube))


class Interpolated(Module):
    patchy: Series
    late: Series | None = None

    def __call__(self, values: Mapping[str, Any]) -> Prediction:
        found, history = self.patchy(values), PowerLawHistory(values["z_mid"], values["z_end"])
        late = values["late_scale"] * self.late(values) if self.late else jnp.zeros_like(found[:-1])
        return _predicted(found[:-1], late, found[-1], history)


@lru_cache(maxsize=8)
def _interpolated(
    model: ParametricModel, ell: tuple[float, ...], gas: tuple[str, ...]
) -> Interpolated | None:
    held = {name: value for name, value in model.domain.held.items() if name not in gas}
    ranges, parts = model.axes(gas), []
    exact = model.at(np.array(ell), held)

    def logarithms(axes: Domain, late: bool, cube: np.ndarray) -> np.ndarray:
        others = {name: np.full(_BATCH, own.lower) for name, own in ranges.items()}
        batches = np.resize(cube, (-(-len(cube) // _BATCH), _BATCH, cube.shape[1]))
        with jax.core.eval_context():  # or a user's `jit` would trace them
            rows = [_rows(exact, others | axes.from_cube(batch), late) for batch in batches]
            return np.log(np.concatenate(rows, dtype=float)[: len(cube)])

    for nodes in [PATCHY_NODES] if model.needs_template else [PATCHY_NODES, _LATE_NODES]:
        axes = Domain(tuple(ranges[name] for name in nodes if name in ranges))
        function = partial(logarithms, axes, nodes is _LATE_NODES)
        polynomials = Polynomials.through(function, [nodes[n] for n in axes.names], model.tolerance)
        if polynomials is None:
            return None
        parts.append(Series(polynomials, axes))
    return Interpolated(*parts)


@partial(jax.jit, static_argnums=2)
def _rows(exact: Any, points: dict[str, Any], late: bool) -> Any:
    found = jax.vmap(exact)(points | {"z_mid": points["z_end"] + points[_LEAD]})
    return found.late if late else jnp.column_stack([found.patchy, found.tau])
