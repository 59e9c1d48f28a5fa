"""How a telescope's channels see dust, radio sources and the thermal SZ effect.

Frequencies are in GHz. Each brightness is in CMB temperature, and is 1 at its `pivot`.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import constants
from scipy.interpolate import BarycentricInterpolator

from .._core.numerics import namespace

KELVIN_PER_GHZ = 1e9 * constants.h / constants.k
_PASSBAND_NODES = 10  # which follow any of these laws across a passband to 1e-8


@dataclasses.dataclass(frozen=True, eq=False)
class Passbands:
    """Each channel averages over `frequencies`, as (channel, node), with these `weights`.

    The weights are the response to intensity, as (channel, node, multipole). They vary with `ell`
    if a beam changes across its passband. Published likelihoods round the two constants in their
    own ways.
    """

    frequencies: np.ndarray
    weights: np.ndarray
    ell: np.ndarray | None = None
    kelvin_per_ghz: float = KELVIN_PER_GHZ
    cmb_ghz: float = 2.72548 / KELVIN_PER_GHZ

    @classmethod
    def at(cls, frequencies: Any, **rounded: float) -> "Passbands":
        """For one effective frequency in each channel."""
        nodes = np.array(frequencies, float)[:, None]
        return cls(nodes, np.ones((len(nodes), 1, 1)), None, **rounded)

    @classmethod
    def through(cls, curves: list[tuple[np.ndarray, np.ndarray]], ell: Any = None) -> "Passbands":
        """From each channel's frequencies, and its response there as (frequency, multipole)."""
        frequencies, weights = [], []
        for nu, response in curves:
            used = nu[abs(response).max(axis=1) > 0]
            along = (1 + np.polynomial.chebyshev.chebpts1(_PASSBAND_NODES)) / 2
            frequencies.append(used.min() + np.ptp(used) * along)
            if used.size == 1:
                weights.append(np.ones((_PASSBAND_NODES, response.shape[1])))
                continue
            steps = np.diff(nu, prepend=nu[0]) + np.diff(nu, append=nu[-1])
            basis = BarycentricInterpolator(frequencies[-1], np.eye(_PASSBAND_NODES), rng=0)
            weights.append(basis(nu.clip(used.min(), used.max())).T @ (steps[:, None] * response))
        return cls(np.array(frequencies), np.array(weights), ell)

    def per_kelvin(self, nu: Any) -> Any:
        """The CMB's change in intensity with its temperature, up to a constant."""
        u = nu / self.cmb_ghz
        return (u**2 / namespace(u).sinh(u / 2)) ** 2

    def average(self, brightness: Any, shifts: Any, ell: np.ndarray) -> Any:
        """`brightness(nu)` in each channel, whose frequencies move by `shifts`: (channel, ell)."""
        nu, weights = self.frequencies[..., None] + shifts[..., None, None], self.weights
        if weights.shape[1] == 1:
            return brightness(nu)[..., 0, :]
        if self.ell is not None:
            weights = np.apply_along_axis(lambda row: np.interp(ell, self.ell, row), -1, weights)  # type: ignore[call-overload]
        weights = weights * self.per_kelvin(nu)
        return (weights * brightness(nu)).sum(axis=-2) / weights.sum(axis=-2)

    def radio(self, nu: Any, pivot: float, alpha: Any) -> Any:
        """An intensity in proportion to nu^alpha."""
        return (nu / pivot) ** alpha * self.per_kelvin(np.array(pivot)) / self.per_kelvin(nu)

    def dust(self, nu: Any, pivot: float, beta: Any, kelvin: Any) -> Any:
        """A black body times nu^beta."""
        expm1, per_ghz = namespace(nu, kelvin).expm1, self.kelvin_per_ghz / kelvin
        return self.radio(nu, pivot, 3 + beta) * expm1(per_ghz * pivot) / expm1(per_ghz * nu)

    def tsz(self, nu: Any, pivot: float) -> Any:
        """With no relativistic correction."""

        def distortion(u: Any) -> Any:
            return u / namespace(u).tanh(u / 2) - 4

        return distortion(nu / self.cmb_ghz) / distortion(np.array(pivot / self.cmb_ghz))
