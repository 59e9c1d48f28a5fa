"""Coordinates for parameters that the data fix far better than their priors do.

The sampler starts from standard normals. These become draws of a Gaussian about the best fit, and
are then bent smoothly into each prior's range. Away from its ends the map is linear, so parameters
that trade against one another still do so along straight lines.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.numerics import matmul
from ...likelihoods.foregrounds import RoughPrior, Split, best_fit
from .marginals import Marginal

_BEND = 0.5  # its width, in standard deviations
_FAR = 1e3  # standard deviations, at which an end is as good as none


class Guide(NamedTuple):
    centre: Any
    root: Any
    lower: Any
    upper: Any
    bend: Any

    @classmethod
    def for_foregrounds(
        cls, parts: Split, marginals: Mapping[str, Marginal], fixed: Mapping[str, Any]
    ) -> "Guide":
        """For a stack of spectra, it has a first axis of fits."""
        d_ell, typical = parts.spectra.d_ell, parts.spectra.foregrounds.typical
        priors = {
            name: RoughPrior.of(own.lower, own.upper, own.density, typical[name])
            for name, own in marginals.items()
        }
        lower, upper, *_ = np.transpose(list(priors.values()))

        def one(index: tuple[int, ...]) -> Guide:
            held = {n: np.broadcast_to(x, d_ell.shape[:-1])[index] for n, x in fixed.items()}
            values, covariance = best_fit(parts, d_ell[index], priors, held)
            centre, sigma = np.array([*values.values()]), covariance.diagonal() ** 0.5
            ends = (
                np.maximum(lower, centre - _FAR * sigma),
                np.minimum(upper, centre + _FAR * sigma),
            )
            return cls(centre, np.linalg.cholesky(covariance), *ends, _BEND * sigma)

        if d_ell.ndim == 1:
            return one(())
        return jax.tree.map(lambda *rows: np.stack(rows), *map(one, np.ndindex(len(d_ell))))

    def from_normals(
        self, normals: Any, marginals: Mapping[str, Marginal]
    ) -> tuple[dict[str, Any], Any]:
        """The values, and the log of their prior over a standard normal."""
        along = self.centre + matmul(self.root, normals)
        below, above = (
            jax.nn.softplus(past / self.bend) for past in (self.lower - along, along - self.upper)
        )
        inside = jnp.clip(along + self.bend * (below - above), self.lower, self.upper)
        values = dict(zip(marginals, inside, strict=True))
        log_prior = sum(own.over_flat(values[name]) for name, own in marginals.items())
        log_prior -= sum(jnp.log(values[name]) for name, own in marginals.items() if own.log)
        return values, log_prior + jnp.sum(normals**2 / 2 - below - above)
