"""The foregrounds in the temperature spectra between a telescope's channels, as D_ell in µK².

Each part is a fixed `template` in ell, which can be binned once, times a smooth `factor` for each
pair of channels. A factor is (channel, channel, ell), and its last axis has one entry if it does
not change with ell. Parameters may be arrays, whose shape then comes first.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._core.numerics import namespace
from .emission import Passbands

Values = Mapping[str, Any]
Shape = Callable[[np.ndarray], np.ndarray]
_PIVOT = 3000.0
_NO_POWER = 1e-20  # keeps the slope of a root finite


def power_law(slope: float, pivot: float = _PIVOT) -> Shape:
    return lambda ell: (ell / pivot) ** slope


def _value(values: Values, given: str | float) -> Any:
    """A parameter or a constant, with room for two axes of channels and one of multipoles."""
    value = values[given] if isinstance(given, str) else given
    return namespace(value).asarray(value)[..., None, None, None]


def _bend(values: Values, names: tuple[str, ...], ell: np.ndarray, pivot: float) -> Any:
    """exp(a x + b x² + ...), with x = ln(ell / pivot) and these parameters as coefficients."""
    x = np.log(ell / pivot)
    exponent = sum(_value(values, name) * x**power for power, name in enumerate(names, 1))
    return namespace(exponent).exp(exponent) if names else 1


def _pairs(first: Any, second: Any) -> Any:
    return first[..., :, None, :] * second[..., None, :, :]


@dataclasses.dataclass(frozen=True, eq=False)
class Emission:
    """One `law` of `Passbands`, with its `arguments` as names or numbers.

    `shifts` names the error in frequency of each channel, or of all at once.
    """

    passbands: Passbands
    law: str
    pivot: float
    arguments: tuple[str | float, ...] = ()
    shifts: tuple[str, ...] = ()

    def __call__(self, values: Values, ell: np.ndarray) -> Any:
        own = [_value(values, argument) for argument in self.arguments]
        law = getattr(self.passbands, self.law)
        return self.passbands.average(lambda nu: law(nu, self.pivot, *own), self.moved(values), ell)

    def moved(self, values: Values) -> Any:
        shifts = [values[name] for name in self.shifts] or [0.0]
        xp = namespace(*shifts)
        return xp.stack(xp.broadcast_arrays(*shifts), axis=-1)


@dataclasses.dataclass(frozen=True, eq=False)
class SourcePower:
    """`amplitude` times the emission in each channel of a pair.

    `bend` names the coefficients that change the template's shape about `pivot`. `scatter` is the
    variance of the sources' spectral index, which makes the channels less than fully correlated.
    """

    amplitude: str
    emission: Emission
    template: Shape
    bend: tuple[str, ...] = ()
    scatter: str | None = None
    pivot: float = _PIVOT

    def factor(self, values: Values, ell: np.ndarray) -> Any:
        seen = self.emission(values, ell)
        found = _value(values, self.amplitude) * _pairs(seen, seen)
        if self.scatter is not None:
            own = self.emission
            nu = own.passbands.frequencies.mean(axis=1) + own.moved(values)
            ln_nu = namespace(nu).log(nu / own.pivot)[..., None]
            exponent = (
                _value(values, self.scatter)
                * (ln_nu[..., None, :] + ln_nu[..., None, :, :]) ** 2
                / 2
            )
            found = found * namespace(exponent).exp(exponent)
        return found * _bend(values, self.bend, ell, self.pivot)


@dataclasses.dataclass(frozen=True, eq=False)
class FreePower:
    """Sources with an amplitude of their own, in `names`, for each pair of channels."""

    names: tuple[tuple[str, ...], ...]
    template: Shape

    def factor(self, values: Values, ell: np.ndarray) -> Any:
        flat = [values[name] for row in self.names for name in row]
        xp, count = namespace(*flat), len(self.names)
        stacked = xp.stack(xp.broadcast_arrays(*flat), axis=-1)
        return stacked.reshape(*stacked.shape[:-1], count, count, 1)


@dataclasses.dataclass(frozen=True, eq=False)
class GeometricCorrelation:
    """Of the tSZ, Z, with the sum of the `dust`, K, as the South Pole Telescope models it:

    -xi shape(ell) [sqrt(Z_ii K_jj) + sqrt(Z_jj K_ii)]
    """

    xi: str
    tsz: SourcePower
    dust: tuple[SourcePower, ...]
    shape: Shape

    @property
    def template(self) -> Shape:
        first = self.dust[0].template
        return lambda ell: self.shape(ell) * np.sqrt(self.tsz.template(ell) * first(ell))

    def factor(self, values: Values, ell: np.ndarray) -> Any:
        first, *others = self.dust
        dust = first.factor(values, ell)
        for other in others:
            dust = dust + other.factor(values, ell) * (other.template(ell) / first.template(ell))
        each = np.arange(dust.shape[-2])
        tsz, dust = (
            (_NO_POWER + power[..., each, each, :]) ** 0.5
            for power in (self.tsz.factor(values, ell), dust)
        )
        return -_value(values, self.xi) * (_pairs(tsz, dust) + _pairs(dust, tsz))


@dataclasses.dataclass(frozen=True, eq=False)
class TemplateCorrelation:
    """The same with a template of its own, as in fgspectra. It changes sign with the tSZ."""

    xi: str
    tsz: SourcePower
    dust: SourcePower
    template: Shape
    bend: tuple[str, ...] = ()

    def factor(self, values: Values, ell: np.ndarray) -> Any:
        tsz, dust = self.tsz.emission(values, ell), self.dust.emission(values, ell)
        power = _value(values, self.tsz.amplitude) * _value(values, self.dust.amplitude)
        amplitude = -_value(values, self.xi) * (power + _NO_POWER) ** 0.5
        shape = _bend(values, self.bend, ell, _PIVOT)
        return amplitude * (_pairs(tsz, dust) + _pairs(dust, tsz)) * shape


@dataclasses.dataclass(frozen=True, eq=False)
class Foregrounds:
    """The `parts` by name, and their parameters.

    Attributes:
        priors: a NumPyro distribution for each parameter that fits marginalise.
        typical: a value for each of those, and for any that are held.
        slight: the Gaussian errors of held ones that are integrated out to first order.
    """

    parts: Mapping[str, SourcePower | FreePower | GeometricCorrelation | TemplateCorrelation]
    priors: Mapping[str, Any]
    typical: Mapping[str, float]
    slight: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __call__(self, values: Values, ell: Any) -> dict[str, Any]:
        """Each part's D_ell, as (channel, channel, ell). Values that are left out are typical."""
        values, ell = {**self.typical, **values}, np.asarray(ell, float)
        return {
            name: own.factor(values, ell) * own.template(ell) for name, own in self.parts.items()
        }
