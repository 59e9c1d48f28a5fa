"""A smooth function of a few parameters, replaced by polynomials for the length of a fit.

It is interpolated on a grid of Chebyshev nodes. The coefficients are compressed to a tensor train
(Oseledets 2011): a product of one small matrix for each parameter.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev, polynomial

from .._core.design import probes
from .._core.module import Module
from .._core.numerics import matmul

_CHECKS = 256


class Polynomials(Module):
    """From a point of the unit cube to a vector. Each core is (rank, degree, next rank)."""

    cores: tuple[Any, ...]
    mean: Any

    @classmethod
    def through(
        cls, function: Callable[[np.ndarray], np.ndarray], nodes: Sequence[int], tolerance: float
    ) -> "Polynomials | None":
        """For a function of rows of points. It is None if they miss by over `tolerance`."""
        axes = [chebyshev.chebpts1(count) for count in nodes]
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(nodes))
        checks = probes(len(nodes))[:_CHECKS]
        values, expected = np.split(function(np.vstack([(grid + 1) / 2, checks])), [len(grid)])
        if not np.isfinite(values).all():
            return None
        mean, cores = values.mean(axis=0), []
        rest, found = (values - mean).reshape(1, -1), np.ones((_CHECKS, 1))
        for axis, column in zip(axes, 2 * checks.T - 1, strict=True):
            rest = rest.reshape(len(rest) * axis.size, -1)
            squares, vectors = np.linalg.eigh(rest @ rest.T)
            kept = vectors[:, np.cumsum(squares) > (tolerance / 30) ** 2 * values.size]
            rest, inverse = kept.T @ rest, np.linalg.inv(polynomial.polyvander(axis, axis.size - 1))
            cores.append(inverse @ kept.reshape(-1, axis.size, kept.shape[1]))
            terms = polynomial.polyvander(column, axis.size - 1)
            found = np.einsum("pr,pd,rds->ps", found, terms, cores[-1], optimize=True)
        if abs(found @ rest + mean - expected).max() > tolerance:
            return None
        return cls((*cores[:-1], cores[-1] @ rest), mean)

    def __call__(self, cube: Any) -> Any:
        vector = jnp.ones(1)
        for x, core in zip(2 * cube - 1, self.cores, strict=True):
            powers = jnp.stack([x**degree for degree in range(core.shape[1])])
            vector = matmul((vector[:, None] * powers).ravel(), core.reshape(-1, core.shape[2]))
        return vector + self.mean
