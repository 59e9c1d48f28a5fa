"""The likelihood of a telescope's spectra, split exactly in two.

The kSZ signal is the same in every pair of channels, and smooth in ell. So a few combinations of
the band powers hold all that is known of it: they are kSZ band powers, once the foregrounds are
taken out, and the likelihood of band powers serves. The other combinations are independent of
those, and depend on the foregrounds alone.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from scipy.interpolate import CubicSpline
from scipy.linalg import solve_triangular
from scipy.optimize import least_squares

from .._core.checks import replaced
from ..errors import InputError
from ..models.model import PIVOT
from ..models.prediction import Prediction
from ..observation.late import A_HKSZ
from ..observation.measurements import KSZ
from ..observation.spectra.spectra import BinnedForegrounds, Spectra
from .base import AbstractLikelihood

_SPACING = 0.2  # of the nodes in ln ell; a spline then follows any model to 1e-3 of its size
_REACH = 0.25  # in ln ell past the outermost nodes, to which windows follow that spline
_COMBINED = "the foregrounds, as both likelihoods see them"
_evaluated = jax.jit(BinnedForegrounds.__call__)  # so that they are traced once
_STEP = 1e-6  # for derivatives, in units of a prior's width


class ForegroundLikelihood(AbstractLikelihood):
    """`data` is the combinations that hold no kSZ signal. They are independent, with unit errors.

    `combined` gives the foregrounds in those, and then in the kSZ band powers.
    """

    combined: BinnedForegrounds

    @property
    def nuisances(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self.combined.foregrounds.priors

    def distribution(self, prediction: Prediction, parameters: Mapping[str, Any]) -> Any:
        return dist.Normal(parameters[_COMBINED][: self.data.size], validate_args=False)

    def worked_out(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters, with what both likelihoods need of them."""
        return {
            **parameters,
            _COMBINED: _evaluated(self.combined, {n: parameters[n] for n in self.nuisances}),
        }

    def in_bands(self, parameters: Mapping[str, Any]) -> Any:
        return parameters[_COMBINED][self.data.size :]


class Split(NamedTuple):
    """`to_ksz` gives the kSZ D_ell at `ell`, with this `covariance` for known foregrounds."""

    ell: np.ndarray
    covariance: np.ndarray
    to_ksz: np.ndarray
    to_rest: np.ndarray
    spectra: Spectra

    def of(self, d_ell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two parts of some band powers."""
        less_cmb = d_ell - self.spectra.windows @ self.spectra.cmb
        return less_cmb @ self.to_ksz.T, less_cmb @ self.to_rest.T

    def joined(self, ksz: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """The inverse of `of`."""
        both = np.concatenate([ksz, rest], axis=-1)
        found = np.linalg.solve(np.vstack([self.to_ksz, self.to_rest]), both.T).T
        return found + self.spectra.windows @ self.spectra.cmb

    def likelihood(self, rest: np.ndarray) -> ForegroundLikelihood:
        binned, both = self.spectra.binned_foregrounds, np.vstack([self.to_rest, self.to_ksz])
        return ForegroundLikelihood(rest, replaced(binned, matrix=binned.matrix @ both.T))


def loose_ksz_prior(ell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of a kSZ spectrum about which little is assumed, in µK²."""
    x = np.log(ell / PIVOT)
    rows = np.vstack([2 + 0 * x, 1.5 * x, 0.8 * x**2, 0.3 * np.eye(ell.size)])
    return A_HKSZ + 0 * x, rows.T @ rows


@lru_cache(maxsize=4)
def split(spectra: Spectra, *, own_template: bool = False) -> Split:
    """With its `own_template`, the kSZ is one number, at ell = 3000.

    The errors of the beams and the calibration are fractions of the best fit.
    """
    ell, basis = _basis(spectra, own_template)
    if spectra.best_fit is None:
        rough, first = _split(spectra, ell, basis), np.atleast_2d(spectra.d_ell)[0]
        values = best_fit(rough, first, rough_priors(spectra))[0]
        ksz = rough.of(first - spectra.binned_foregrounds(values))[0]
        spectra = spectra.with_changes(best_fit=values | {KSZ: max(np.interp(PIVOT, ell, ksz), 0)})
    return _split(spectra, ell, basis)


def _basis(spectra: Spectra, own_template: bool) -> tuple[np.ndarray, np.ndarray]:
    if own_template:
        return np.array([PIVOT]), spectra.windows @ spectra.ksz_template(spectra.ell)[:, None]
    centres = np.log(spectra.centres)
    # Each node needs a band of its own nearby.
    nodes = [centres.min()]
    for centre in np.sort(centres):
        if centre > nodes[-1] + _SPACING and centre < centres.max() - _SPACING / 2:
            nodes.append(centre)
    if centres.max() < nodes[0] + _SPACING / 2:
        raise InputError("these spectra span too few multipoles to fit")
    ell = np.exp([*nodes, centres.max()]).round()
    reach = np.log(spectra.ell).clip(centres.min() - _REACH, centres.max() + _REACH)
    return ell, spectra.windows @ CubicSpline(np.log(ell), np.eye(ell.size))(reach)


def _split(spectra: Spectra, ell: np.ndarray, basis: np.ndarray) -> Split:
    root = np.linalg.cholesky(spectra.total_covariance())
    whiten = solve_triangular(root, np.eye(len(root)), lower=True)
    axes, upper = np.linalg.qr(whiten @ basis, "complete")
    inverse, rows = np.linalg.inv(upper[: ell.size]), axes.T @ whiten
    return Split(ell, inverse @ inverse.T, inverse @ rows[: ell.size], rows[ell.size :], spectra)


class RoughPrior(NamedTuple):
    """A prior's ends, and a Gaussian that is like it."""

    lower: float
    upper: float
    mean: float
    sigma: float

    @classmethod
    def of(cls, lower: Any, upper: Any, density: Any, typical: float) -> "RoughPrior":
        normal = getattr(density, "base_dist", density)
        if type(normal) is dist.Normal and not isinstance(density, dist.TransformedDistribution):
            return cls(float(lower), float(upper), float(normal.loc), float(normal.scale))
        if np.isfinite(upper - lower):
            return cls(
                float(lower), float(upper), float(lower + upper) / 2, float(upper - lower) / 3
            )
        return cls(float(lower), float(upper), typical, abs(typical) + 1)


def rough_priors(spectra: Spectra) -> dict[str, RoughPrior]:
    model, found = spectra.foregrounds, {}
    for name, own in model.priors.items():
        lower = getattr(own.support, "lower_bound", -np.inf)
        upper = getattr(own.support, "upper_bound", np.inf)
        found[name] = RoughPrior.of(lower, upper, own, model.typical[name])
    return found


def best_fit(
    parts: Split,
    d_ell: np.ndarray,
    priors: Mapping[str, RoughPrior],
    fixed: Mapping[str, Any] | None = None,
) -> tuple[dict[str, Any], np.ndarray]:
    """The foregrounds' likeliest values under `loose_ksz_prior`, and their covariance about it."""
    (ksz, rest), (mean, spread) = parts.of(d_ell), loose_ksz_prior(parts.ell)
    whiten = np.linalg.inv(np.linalg.cholesky(parts.covariance + spread))
    data, matrix = (
        np.append(whiten @ (ksz - mean), rest),
        np.vstack([whiten @ parts.to_ksz, parts.to_rest]),
    )
    lower, upper, centre, sigma = np.reshape(list(priors.values()), (-1, 4)).T
    binned = parts.spectra.binned_foregrounds

    def residuals(points: np.ndarray) -> np.ndarray:
        """The points are in units of the priors, with the parameters on a last axis."""
        values = dict(zip(priors, (centre + sigma * points).T, strict=True)) | dict(fixed or {})
        return np.concatenate([binned(values) @ matrix.T - data, points], axis=-1)

    def slopes(point: np.ndarray) -> np.ndarray:
        found = residuals(point + _STEP * np.eye(point.size + 1, point.size))
        return (found[:-1] - found[-1]).T / _STEP

    typical = np.array([binned.foregrounds.typical[name] for name in priors])
    # Off the very ends, where the roots of amplitudes are steep.
    margin = 1e-3 * np.minimum(sigma, 1)
    start, *ends = ((x - centre) / sigma for x in (typical, lower + margin, upper - margin))
    found = least_squares(
        residuals, np.clip(start, *ends), slopes, ends, x_scale="jac", ftol=1e-4, max_nfev=100
    )
    covariance = np.linalg.inv(found.jac.T @ found.jac) * np.outer(sigma, sigma)
    return dict(zip(priors, centre + sigma * found.x, strict=True)), covariance
