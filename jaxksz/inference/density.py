"""A problem's numbers: from one point of its parameters to every likelihood, with the errors."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from .._core.checks import replaced
from .._core.module import Module
from .._core.numerics import matmul
from ..likelihoods.bands import BIAS, Amplitudes, BandLikelihood
from ..likelihoods.base import AbstractLikelihood
from ..likelihoods.foregrounds import ForegroundLikelihood
from ..likelihoods.gaussian import Gaussian, Solution, solve, solve_quickly
from ..models.prediction import Prediction
from ..observation.measurements import KSZ, PATCHY
from ..physics.history_arrays import MovedHistory
from .priors.prior import Prior

LOG_LIKELIHOOD = "log_likelihood"
CHI_SQUARED = "chi_squared"
DISCREPANCY = "chi-squared at the drawn amplitude"


class Elsewhere(NamedTuple):
    """At the multipoles that are not bands': the late-time template, and the model's error.

    `among` is that error's fractional covariance, and `across` is that with the bands.
    """

    template: Any
    among: Any
    across: Any


class Outcome(NamedTuple):
    """What one point gives. `values` are the parameters, with any amplitudes that were drawn."""

    bands: Gaussian
    solution: Solution
    sky: Prediction
    """At the other multipoles, with the model's errors in it."""
    values: dict[str, Any]


class Density(Module):
    """The model is predicted at the bands' `nodes` and then `elsewhere`.

    Its errors, and the amplitudes that the bands integrate out, are set by standard `normals`:
    those of the derived numbers, the amplitudes, and the spectrum elsewhere. The first `latent` of
    them bear on the `others`, and so are sampled. The rest are drawn afterwards.
    """

    prior: Prior
    predict: Any
    bands: BandLikelihood
    others: tuple[AbstractLikelihood, ...]
    elsewhere: Elsewhere
    derived_root: Any
    """Of the covariance of the logarithms of `derived`, or None if they have no error."""
    nodes: int = eqx.field(static=True)
    derived: tuple[str, ...] = eqx.field(static=True)
    places: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    """Of each other likelihood's multipoles, among those elsewhere."""
    pivot: int = eqx.field(static=True)
    """The place of ell = 3000 there, and the spectra that are reported at it."""
    at_pivot: tuple[str, ...] = eqx.field(static=True)
    needs_derived: bool = eqx.field(static=True)
    needs_spectrum: bool = eqx.field(static=True)

    @property
    def normals(self) -> tuple[int, int, int]:
        template, among, _ = self.elsewhere
        derived = 0 if self.derived_root is None else len(self.derived)
        return derived, len(self.prior.integrated), 0 if among is None else template.shape[-1]

    @property
    def latent(self) -> int:
        return sum(self.normals) if self.needs_spectrum else self.normals[0] * self.needs_derived

    @property
    def dimensions(self) -> int:
        """Of the sampler's position. If nothing need be sampled, it has one that is idle."""
        return max(len(self.prior.sampled) + len(self.prior.guided) + self.latent, 1)

    def from_position(self, position: Array) -> tuple[dict[str, Any], Any, Array]:
        """The parameters, the log of their prior over a standard normal, and the latent normals."""
        prior, rest = self.prior, position[len(self.prior.sampled) :]
        values, log_weight = prior.from_normals(position)
        if prior.guided:
            marginals = {name: prior.marginals[name] for name in prior.guided}
            more, weight = self.bands.observed.guide.from_normals(rest[: len(marginals)], marginals)
            values, log_weight = values | more, log_weight + weight
        return values, log_weight, rest[len(prior.guided) :][: self.latent]

    @property
    def extras(self) -> tuple[str, ...]:
        """What is reported beside the free parameters and the derived numbers."""
        bias = BIAS not in self.prior.marginals and self.normals[2]
        return *([BIAS] if bias else []), *self.at_pivot

    @property
    def _amplitude_priors(self) -> Amplitudes | None:
        return self.prior.amplitudes(self.bands.observed.offset)

    def own_parts(self) -> tuple[Any, ...]:
        """What differs between the fits of a stack."""
        return self.prior.fixed, self.bands.observed, [other.data for other in self.others]

    def with_parts(self, parts: Any) -> "Density":
        fixed, observed, data = parts
        return replaced(
            self,
            prior=replaced(self.prior, fixed=fixed),
            bands=replaced(self.bands, observed=observed),
            others=tuple(replaced(own, data=x) for own, x in zip(self.others, data, strict=True)),
        )

    def shared_parts(self) -> "Density":
        return self.with_parts((None, None, [None] * len(self.others)))

    @property
    def _foregrounds(self) -> ForegroundLikelihood | None:
        return next((own for own in self.others if isinstance(own, ForegroundLikelihood)), None)

    def with_foregrounds(self, values: dict[str, Any]) -> dict[str, Any]:
        """The values that `of_bands` and the other likelihoods take."""
        return self._foregrounds.worked_out(values) if self._foregrounds else values

    def of_bands(self, prediction: Prediction, values: Mapping[str, Any]) -> Gaussian:
        at_nodes = prediction.with_spectra(lambda spectrum: spectrum[: self.nodes])
        added = self._foregrounds and self._foregrounds.in_bands(values)
        amplitudes = self.prior.integrated, self._amplitude_priors
        own = self.bands.gaussian(at_nodes, values, *amplitudes, foregrounds=added)
        return own._replace(across=self.elsewhere.across if self.normals[2] else None)

    def outcome(self, values: dict[str, Any], normals: Any, solver: Any = solve) -> Outcome:
        """The amplitudes and the spectrum's errors are drawn only if given all the `normals`."""
        prediction, (derived, amplitudes, spectrum) = self.predict(values), self.normals
        bands, errors = self.of_bands(prediction, values := self.with_foregrounds(values)), 0.0
        solution = solver(bands)
        if len(normals) == derived + amplitudes + spectrum:
            drawn = solution.draw(bands.bounds, normals[derived : derived + amplitudes])
            values = values | self._amplitudes(drawn)
            if spectrum:
                errors = solution.draw_errors(drawn, self.elsewhere.among, normals[-spectrum:])
        sky = self.sky(prediction, values, normals[:derived], errors)
        return Outcome(bands, solution, sky, values)

    def _amplitudes(self, numbers: Array) -> dict[str, Array]:
        if (priors := self._amplitude_priors) is None:
            return {}
        drawn = zip(self.prior.integrated, priors.centre + priors.scale * numbers, strict=True)
        own = self.prior.marginals
        return {name: jnp.clip(x, own[name].lower, own[name].upper) for name, x in drawn}

    def sky(self, prediction: Prediction, values: Any, normals: Any, errors: Any) -> Prediction:
        """The prediction elsewhere, given the spectrum's fractional `errors` there."""
        found = prediction.with_spectra(lambda spectrum: spectrum[self.nodes :])
        gain = values.get(BIAS, 1.0) + errors
        late = found.late * (gain if self.bands.uncertain == "total" else 1)
        late += values.get("a_hksz", 0.0) * self.elsewhere.template
        derived = found.derived | ({BIAS: jnp.ravel(gain)[0]} if BIAS in self.extras else {})
        found = replaced(found, patchy=gain * found.patchy, late=late, derived=derived)
        if not len(normals):
            return found
        factors = zip(self.derived, jnp.exp(matmul(self.derived_root, normals)), strict=True)
        return _with_derived(found, {name: found.derived[name] * by for name, by in factors})

    def each_other(self, sky: Prediction) -> Iterator[tuple[AbstractLikelihood, Prediction]]:
        for other, places in zip(self.others, self.places, strict=True):
            rows = np.array(places, int)
            yield other, sky.with_spectra(lambda spectrum, rows=rows: spectrum[rows])  # type: ignore[misc]

    def log_others(self, sky: Prediction, values: Mapping[str, Any]) -> Any:
        return sum(other.log_density(own, values) for other, own in self.each_other(sky))

    def other_residuals(self, sky: Prediction, values: Mapping[str, Any]) -> Array:
        parts = [other.residuals(own, values) for other, own in self.each_other(sky)]
        return jnp.concatenate([jnp.zeros(0), *parts])

    def residuals(self, outcome: Outcome) -> Array:
        """Of all the data, in standard deviations, with the amplitudes at their mean."""
        bands, solution, *_ = outcome
        misfit = bands.residual - jnp.sum(solution.mean[:, None] * bands.columns, axis=0)
        if bands.noise is not None and misfit.size:
            misfit = solve_triangular(jnp.linalg.cholesky(bands.covariance()), misfit, lower=True)
        gaussian = (solution.mean * bands.precision**0.5)[int(bands.bounds is not None) :]
        return jnp.concatenate(
            [misfit, gaussian, self.other_residuals(outcome.sky, outcome.values)]
        )

    def reported(self, sky: Prediction, values: Mapping[str, Any]) -> dict[str, Any]:
        found = {name: values[name] for name in self.prior.marginals}
        spectra = {PATCHY: sky.patchy, KSZ: sky.total}
        derived = sky.derived | {name: spectra[name][self.pivot] for name in self.at_pivot}
        return found | {name: derived[name] for name in (*self.derived, *self.extras)}

    def completed(self, position: Array, solution: Solution, spare: Array) -> dict[str, Any]:
        """All that is reported of a draw. `spare` is the normals that are not latent."""
        values, _, latent = self.from_position(position)
        normals = jnp.concatenate([latent, spare])
        bands, _, sky, values = self.outcome(values, normals, lambda _: solution)
        best = None if bands.bounds is None else jnp.clip(solution.best[0], *bands.bounds)
        first = self._first_amplitude(values)
        rest = jnp.sum(self.other_residuals(sky, values) ** 2)
        rest += self.bands.observed.chi_squared_left_out
        return self.reported(sky, values) | {
            LOG_LIKELIHOOD: self._of_solution(solution, values) + self.log_others(sky, values),
            CHI_SQUARED: solution.chi_squared_at(best) + rest,
            DISCREPANCY: solution.chi_squared_at(first) + rest,
        }

    def log_likelihood(self, truth: Mapping[str, Any]) -> Array:
        """As `completed` has it for a draw, at given values of all that is free or derived."""
        values = {name: truth[name] for name in self.prior.marginals if name in truth}
        prediction = self.predict(values := self.with_foregrounds(values | self.prior.fixed))
        sky = _with_derived(
            prediction, {name: truth[name] for name in self.derived if name in truth}
        )
        solution = solve_quickly(self.of_bands(prediction, values))
        return self._of_solution(solution, values) + self.log_others(sky, values)

    def _first_amplitude(self, values: Mapping[str, Any]) -> Any:
        """The one that is integrated out between bounds, in the units of its prior; or None."""
        if (priors := self._amplitude_priors) is None or priors.bounds is None:
            return None
        return (values[self.prior.integrated[0]] - priors.centre[0]) / priors.scale[0]

    def _of_solution(self, solution: Solution, values: Mapping[str, Any]) -> Array:
        priors, first = self._amplitude_priors, self._first_amplitude(values)
        # The solution includes that amplitude's prior, which is no part of the likelihood.
        own = 0 if first is None or priors is None else priors.precision[0] * first**2 / 2
        return solution.log_likelihood(first) + own


def _with_derived(prediction: Prediction, derived: dict[str, Any]) -> Prediction:
    """Its history follows the new midpoint and duration."""
    history, old, new = prediction.histories, prediction.derived, prediction.derived | derived
    if history is not None:
        stretch = new["duration"] / old["duration"]
        history = MovedHistory(history, new["z_mid"] - stretch * old["z_mid"], stretch)
    return replaced(prediction, derived=new, histories=history)
