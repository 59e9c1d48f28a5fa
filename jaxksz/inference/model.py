"""The NumPyro model: as users sample it, and with its amplitudes integrated out for `fit`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from .._core.checks import all_hold
from .._core.numerics import namespace
from ..errors import InputError
from ..likelihoods.gaussian import Gaussian, solve, solve_quickly
from .choices import Data
from .density import Density
from .priors.marginals import Marginal
from .problem import Problem


def numpyro_model(data: Data | None = None, **options: Any) -> dict[str, Any]:
    """The posterior that `fit` samples, for any NumPyro kernel or inside a model of yours.

    Each free parameter is a sample site. patchy and the derived numbers are deterministic sites,
    and `band_powers` is observed.

    Args:
        options: those of `fit` that describe the model.

    Returns:
        All the parameters, fixed and derived ones too.

    Example:
        MCMC(NUTS(numpyro_model), num_warmup=300, num_samples=500).run(key, data)
    """
    problem = Problem.of(data, options)
    if problem.data.is_stack:
        raise InputError("the model takes one set of band powers: use jax.vmap or fit_many")
    return model(problem.density(), by_name=True)


def model(density: Density, *, by_name: bool = False, thin: bool = False) -> dict[str, Any]:
    """Unless `by_name`, its one latent site is a `position` in coordinates that have no walls.

    It then records the bands' `solution` and, for a `thin` posterior, the `residuals`.
    """
    prior, (of_derived, _, of_spectrum) = density.prior, density.normals
    if by_name:
        values, log_weight = prior.build(prior.sampled, _sampled)
        # Outside the domain the prior is already zero; a NaN from the model would hide that.
        inside, centre = all_hold(prior.domain.rules(values)), prior.domain.centre()
        free = {*prior.sampled} & {*centre}
        safe = values | {name: jnp.where(inside, values[name], centre[name]) for name in free}
        sizes = {
            "derived_error": of_derived,
            "spectrum_error": of_spectrum * density.needs_spectrum,
        }
        normals = jnp.concatenate([_normals(name, size) for name, size in sizes.items()])
    else:
        values, log_weight, normals = density.from_position(
            _normals("position", density.dimensions)
        )
        safe = values
    numpyro.factor("strip_width", log_weight)

    solver = solve if thin or density.needs_spectrum else solve_quickly
    outcome = bands, solution, sky, known = density.outcome(safe, normals, solver)
    if density.others:
        numpyro.factor("measurements", density.log_others(sky, known))
    if not by_name:
        if thin:
            numpyro.deterministic("residuals", density.residuals(outcome))
        numpyro.factor("band_powers", numpyro.deterministic("solution", solution).log_marginal)
        return values
    patchy = density.bands.binned(density.predict(safe).patchy[: density.nodes])
    numpyro.deterministic("patchy", patchy)
    if patchy.size:
        observed = density.bands.observed.data
        mean = observed - bands.residual
        if bands.error is None:  # the noise is then factorised once, on the host
            root = namespace(bands.noise).linalg.cholesky(bands.noise)
            normal = dist.MultivariateNormal(mean, scale_tril=root)
        else:
            normal = _BandPowers(mean, bands)
        numpyro.sample("band_powers", normal, obs=observed)
    derived = {name: numpyro.deterministic(name, sky.derived[name]) for name in density.derived}
    return {"a_bias": 1.0, "a_hksz": 0.0} | values | derived


def _normals(name: str, size: int) -> Any:
    normal = dist.Normal(validate_args=False).expand([size]).to_event(1)
    return numpyro.sample(name, normal) if size else jnp.zeros(0)


def _sampled(name: str, _: int, own: Marginal) -> tuple[Any, Any]:
    if not own.is_bounded:
        return numpyro.sample(name, own.density), 0.0
    # Without validation, NumPyro's flat densities stay finite outside their bounds.
    flat = (dist.LogUniform if own.log else dist.Uniform)(own.lower, own.upper, validate_args=True)
    value = numpyro.sample(name, flat)
    return value, own.over_flat(value)


class _BandPowers(dist.Distribution):
    """A multivariate normal, whose density is quick for many chains at once."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("loc", "bands")

    def __init__(self, loc: Array, bands: Gaussian) -> None:
        self.loc, self.bands = loc, bands
        super().__init__(event_shape=loc.shape, validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return dist.MultivariateNormal(self.loc, self.bands.covariance()).sample(key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        def one(residual: Array) -> Array:
            return solve_quickly(self.bands._replace(residual=residual)).log_marginal

        found = jnp.vectorize(one, signature="(n)->()")(value - self.loc)
        return found - self.loc.size * np.log(2 * np.pi) / 2
