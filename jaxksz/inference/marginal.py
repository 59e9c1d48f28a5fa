"""The posterior with its amplitudes integrated out, in coordinates that have no walls.

a_bias and the model error are Gaussian, so they join the covariance. a_hksz is flat between bounds,
so it leaves a difference of normal distribution functions. The bounded parameters are normal
quantiles of their place in the prior. Nothing here is an approximation to `Problem`, except that
more than 32 bands are first compressed to that many.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import log_ndtr, ndtr
from jaxtyping import Array, Float
from scipy.interpolate import CubicSpline

from ..emulation.emulator import network_inputs
from ..emulation.network import Ensemble
from ..physics.numerics import matmul
from .priors import Prior
from .problem import Problem

_MAX_BANDS = 32


class Bands(NamedTuple):
    """The data less `offset` times the template, in units that keep float32 accurate."""

    data: Float[Any, " band"]
    template: Float[Any, " band"]
    noise: Float[Any, "band band"]
    fractional_error: Float[Any, "band band"]
    amplitude_bounds: Float[Any, " 2"] | None
    """On a_hksz less `offset`; None if it is fixed."""


class Amplitudes(NamedTuple):
    """What drawing the amplitudes needs, at one point of the other parameters.

    With C the covariance there, m the patchy spectrum, r the data less m, and t the template:
    """

    chi_squared: Any
    """At the best a_hksz within its bounds."""
    centre: Any
    width: Any
    """The normal distribution of a_hksz less the offset, before its bounds."""
    m_r: Any
    """m C^-1 r, and likewise for the next two."""
    m_t: Any
    m_m: Any


class Marginal(eqx.Module):
    """`ensemble` gives the logarithm of the patchy spectrum in the units of `bands`."""

    ensemble: Ensemble
    prior: Prior
    bands: Bands
    offset: Any
    chi_squared_left_out: Any

    def __init__(self, problem: Problem) -> None:
        data, emulator = problem.data, problem.emulator
        kept, compress, left_out = _compression(np.asarray(data.ell, float), problem.noise)
        noise = compress @ problem.noise @ compress.T
        unit = np.sqrt(noise.diagonal() + 1e-6)
        d_ell, template = compress @ data.d_ell / unit, compress @ problem.template / unit

        lower, upper = problem.prior.bounds["a_hksz"]
        self.offset = np.clip(template @ d_ell / (template @ template), lower, upper)
        relative_bias = problem.a_bias_sigma / problem.a_bias
        self.bands = Bands(
            d_ell - self.offset * template,
            template,
            noise / np.outer(unit, unit),
            problem.fractional_error[np.ix_(kept, kept)] + relative_bias**2,
            np.array([lower, upper]) - self.offset if problem.prior.fits_a_hksz else None,
        )
        self.chi_squared_left_out = left_out(data.d_ell - self.offset * problem.template)
        outputs = emulator.ensemble.weights[-1].shape[-1]
        to_bands = np.eye(outputs, len(emulator.ell)) @ emulator.interpolation(data.ell[kept]).T
        self.ensemble = emulator.ensemble.followed_by(to_bands, np.log(problem.a_bias / unit))
        self.prior = problem.prior

    def __call__(self, position: Float[Array, " free"]) -> tuple[Array, Array]:
        """Minus the log posterior, up to a constant, and the `Amplitudes` as one vector."""
        values = self.prior.from_cube(ndtr(position))
        inputs = network_inputs(self.prior.domain, values)
        patchy = jnp.exp(self.ensemble.mean(inputs[None])[0])
        log_likelihood, amplitudes = _log_likelihood(patchy, self.bands)
        log_prior = self.prior.log_weight(values) - jnp.sum(position**2) / 2
        return -log_prior - log_likelihood, amplitudes


def _compression(ell: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
    """Some of the bands, the least-squares map onto a spline through them, and the misfit it drops.

    The model is smooth in ell, so this loses next to nothing, and bounds the cost of a fit.
    """
    if ell.size <= _MAX_BANDS:
        return np.arange(ell.size), np.eye(ell.size), lambda _: 0.0
    ln_ell = np.log(ell)
    kept = [ln_ell.argmin()]
    while len(kept) < min(_MAX_BANDS, np.unique(ell).size):
        kept.append(abs(ln_ell[:, None] - ln_ell[kept]).min(axis=1).argmax())
    nodes = np.array(sorted(kept, key=ln_ell.__getitem__))
    spline = np.ones((ell.size, 1))
    if nodes.size > 1:
        spline = CubicSpline(ln_ell[nodes], np.eye(nodes.size))(ln_ell)
    whiten = np.linalg.inv(np.linalg.cholesky(noise))
    compress = np.linalg.pinv(whiten @ spline) @ whiten
    return nodes, compress, lambda d: np.sum((whiten @ (d - spline @ (compress @ d))) ** 2)


@jax.custom_vjp
def _log_likelihood(patchy: Array, bands: Bands) -> tuple[Array, Array]:
    return _with_gradient(patchy, bands)[0]


def _with_gradient(patchy: Array, bands: Bands) -> tuple[tuple[Array, Array], Array]:
    error = bands.fractional_error
    covariance = bands.noise + jnp.outer(patchy, patchy) * error
    root = jax.lax.linalg.cholesky(covariance, symmetrize_input=False)
    whiten = solve_triangular(root, jnp.eye(patchy.size), lower=True)
    white = matmul(jnp.stack([bands.data - patchy, bands.template, patchy]), whiten.T)
    (r_r, r_t, m_r), (_, t_t, m_t), (_, _, m_m) = matmul(white, white.T)

    centre = width = mean = variance = log_mass = jnp.zeros_like(r_r)
    chi_squared = at_centre = r_r
    if bands.amplitude_bounds is not None:
        lower, upper = bands.amplitude_bounds
        # A Gaussian 100 times wider than the bounds keeps uninformative data finite.
        weak = 1 / (100 * (upper - lower)) ** 2
        centre, width = r_t / (t_t + weak), jax.lax.rsqrt(t_t + weak)
        log_mass, mean, variance = _truncated((bands.amplitude_bounds - centre) / width)
        log_mass += jnp.log(width)
        mean, variance = centre + width * mean, width**2 * variance
        at_centre = jnp.sum((white[0] - centre * white[1]) ** 2) + weak * centre**2
        chi_squared = at_centre + t_t * (jnp.clip(centre, lower, upper) - centre) ** 2

    # The gradient of the marginal is that of the full likelihood, averaged over a_hksz.
    residual, template = matmul(white[:2], whiten)
    pull = residual - mean * template
    curvature = jnp.outer(pull, pull) + variance * jnp.outer(template, template)
    gradient = pull + matmul((curvature - matmul(whiten.T, whiten)) * error, patchy)
    value = log_mass - at_centre / 2 - jnp.log(root.diagonal()).sum()
    return (value, jnp.stack(Amplitudes(chi_squared, centre, width, m_r, m_t, m_m))), gradient


_log_likelihood.defvjp(_with_gradient, lambda gradient, cotangent: (cotangent[0] * gradient, None))


def _truncated(bounds: Float[Array, " 2"]) -> tuple[Array, Array, Array]:
    """The log mass, mean and variance of a standard normal between bounds."""
    # Mirrored into the left tail, where the distribution function keeps its digits.
    side = jnp.where(bounds[0] + bounds[1] > 0, -1, 1)
    bounds = jnp.where(side > 0, bounds, -bounds[::-1])
    below, above = log_ndtr(bounds)
    log_mass = above + jnp.log(-jnp.expm1(below - above))
    density = jnp.exp(-(bounds**2) / 2 - np.log(2 * np.pi) / 2 - log_mass)
    mean = density[0] - density[1]
    variance = 1 + bounds[0] * density[0] - bounds[1] * density[1] - mean**2
    far = bounds[1] < -10  # where those differences are all rounding
    mean = jnp.where(far, bounds[1] + 1 / bounds[1], mean)
    return log_mass, side * mean, jnp.where(far, 1 / bounds[1] ** 2, variance)
