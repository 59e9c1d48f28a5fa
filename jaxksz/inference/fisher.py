"""Fisher forecasts, differentiable in the survey and in the parameters."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, solve_triangular

from .._core.arrays import on_host, parameter
from .._core.checks import enforce, is_traced, replaced, within
from .._core.io.text import Block, Printed
from .._core.module import Module
from .._core.numerics import matmul
from ..errors import InputError
from ..likelihoods.bands import BIAS
from ..models.library import as_model
from ..observation.mocks import mock
from ..observation.spectra.spectra import Spectra
from ..observation.surveys import Survey
from ..observation.windows import Windows
from .density import Density, Outcome
from .problem import Problem, check_options

PRIOR_DOMINATES = 0.5


class Fisher(Printed, Module):
    """A Gaussian forecast of `fit`'s posterior, for the free and the derived `names`.

    Attributes:
        values: the true ones.
        covariance: with each flat prior taken as the Gaussian of the same covariance.
        matrix: the Fisher matrix of the data alone, for the free parameters, which come first.
        prior_share: d ln sigma / d ln of the flat priors' widths, from 0 to 1.
    """

    values: dict[str, Any]
    covariance: Any
    matrix: Any
    prior_share: dict[str, Any]
    names: tuple[str, ...] = eqx.field(static=True)
    heading: tuple[str, ...] = eqx.field(static=True)

    @property
    def sigma(self) -> dict[str, Any]:
        """The marginal error on each of `names`."""
        covariance = on_host(self.covariance)
        return {name: covariance[..., i, i] ** 0.5 for i, name in enumerate(self.names)}

    @property
    def prior_dominated(self) -> dict[str, Any]:
        """Whether each error owes more to the flat priors' widths than to the data."""
        return {name: self.prior_share[name] > PRIOR_DOMINATES for name in self.names}

    def _blocks(self) -> list[Block]:
        if is_traced(self.covariance) or self.covariance.ndim > 2:
            return [f"Fisher({', '.join(self.names)})"]
        sigma, dominated = self.sigma, self.prior_dominated
        rows = [
            [
                name,
                f"{self.values[name]:.4g}",
                f"{sigma[name]:#.2g}",
                f"{self.prior_share[name]:.0%}",
                "PRIOR-DOMINATED" * bool(dominated[name]),
            ]
            for name in self.names
        ]
        header = ["parameter", "truth", "sigma", "prior's share", ""]
        return [*self.heading, [header, *rows]]


def fisher(
    parameters: Any,
    *,
    survey: str | Survey | Spectra = "stage4",
    ell: Any = None,
    delta_ell: Any = None,
    windows: Windows | None = None,
    a_hksz: Any = None,
    **options: Any,
) -> Fisher:
    """What `fit(mock(parameters))` would give if the model were linear. It can be traced.

    The arguments are `mock`'s, and those of `fit` that describe the model. For the slopes of an
    error, take `jax.grad` with respect to a `Survey`. `parameters` also has any nuisances of the
    terms and likelihoods. For example, `fisher(galaxies, survey="so-lat").sigma["tau"]`.
    """
    check_options(options)
    model = as_model(options.pop("model", None), options.pop("emulator", None))
    options["model"] = model.for_sky() if options.get("sky") else model
    shared = {n: options[n] for n in ("model", "setup", "template", "terms") if options.get(n)}
    given = options.get("likelihoods", ())
    given = options["likelihoods"] = list(given) if isinstance(given, Iterable) else [given]
    theirs = {name for own in given for name in getattr(own, "nuisances", ())}
    truth = {name: parameter(name, parameters[name]) for name in theirs if _has(parameters, name)}
    if truth:
        parameters = {name: value for name, value in parameters.items() if name not in truth}
    bands = {"ell": ell, "delta_ell": delta_ell, "windows": windows}
    data = mock(parameters, survey=survey, a_hksz=a_hksz, **bands, **shared)
    if data.d_ell.ndim > 1:
        raise InputError("fisher takes one set of parameters: use jax.vmap for many")
    problem, truth = Problem(data, **options), data.truth | truth
    free = tuple(name for name in problem.free if name != BIAS)
    if not free:
        raise InputError("every parameter is fixed, so there is nothing to forecast")
    if missing := [name for name in free if name not in truth]:
        raise InputError(f"a forecast needs a value for {', '.join(missing)}")
    density = problem.density([BIAS])
    values = {name: truth[name] for name in free}
    own = density.prior.marginals
    enforce(
        within(n, values[n], own[n].lower, own[n].upper, "its bounds")
        for n in free
        if n in {*(options.get("bounds") or ())}
    )
    root = density.prior.root(free, values)
    derived, covariance, matrix, shares = _solve(density, values, root, free, model.forward_mode)
    names = (*free, *density.derived)
    return Fisher(
        {name: (values | derived)[name] for name in names},
        covariance,
        matrix,
        {name: shares[name] for name in names},
        names,
        () if is_traced(*problem.prior.fixed.values()) else problem.heading,
    )


def _has(parameters: Any, name: str) -> bool:
    return isinstance(parameters, Mapping) and name in parameters


@partial(jax.jit, static_argnums=(3, 4))
def _solve(
    density: Density, values: dict[str, Any], prior_root: Any, free: tuple[str, ...], forward: bool
) -> Any:
    count, names = len(free), (*free, *density.derived)
    normals = max(density.latent, density.normals[0])
    truth = jnp.array([*(values[name] for name in free), *np.zeros(normals)])

    def at(density: Density, point: Any) -> Outcome:
        """`point` is the free parameters, and then the standard normals of the model's errors."""
        known = density.prior.fixed | dict(zip(free, point[:count], strict=True))
        return density.outcome(known, point[count:])

    # With data that have no noise, the slopes of their errors play no part.
    bands, _, sky, known = at(density, truth)
    observed = density.bands.observed
    observed = observed._replace(data=observed.data - bands.residual)
    density = replaced(density, bands=replaced(density.bands, observed=observed))
    if density.needs_spectrum:
        _, _, sky, known = at(density, truth)
    others = tuple(other.expecting(own, known) for other, own in density.each_other(sky))
    density = replaced(density, others=others)

    def observe(point: Any) -> Any:
        bands, _, sky, known = at(density, point)
        outputs = jnp.array([(sky.derived | known)[name] for name in names])
        return bands.residual, density.other_residuals(sky, known), outputs

    slopes, figures, outputs = (jax.jacfwd if forward else jax.jacrev)(observe)(truth)
    noise = bands.covariance() + matmul(bands.columns.T, bands.columns)
    whitened = solve_triangular(jnp.linalg.cholesky(noise), slopes, lower=True)
    whitened = jnp.concatenate([whitened, figures])

    # In square roots, and in units of the prior: float32 cannot invert the Fisher matrix itself.
    root = block_diag(prior_root, jnp.eye(normals))
    upper = jnp.linalg.qr(jnp.concatenate([matmul(whitened, root), jnp.eye(len(truth))]), "r")
    spread = solve_triangular(upper, matmul(outputs, root).T, trans="T")
    on_the_prior = solve_triangular(upper, spread)[:count]
    covariance = matmul(spread.T, spread)
    shares = jnp.sum(on_the_prior**2, axis=0) / jnp.maximum(covariance.diagonal(), 1e-37)
    matrix = matmul(whitened[:, :count].T, whitened[:, :count])
    return sky.derived, covariance, matrix, dict(zip(names, shares, strict=True))
