"""Effective sample sizes and R-hat, rank-normalised and split as in Vehtari et al. 2021."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

MAX_R_HAT = 1.01
MIN_ESS = 400


class Diagnostics(NamedTuple):
    """The worst figures over all parameters, and the count of divergent transitions."""

    ess_min: float
    r_hat_max: float
    divergences: int

    @property
    def converged(self) -> bool:
        return self.ess_min >= MIN_ESS and self.r_hat_max < MAX_R_HAT and not self.divergences


def diagnose(samples: Mapping[str, np.ndarray], diverging: np.ndarray) -> Diagnostics:
    """Each of `samples` is (chain, draw). Chains that never move, or hold a NaN, do not pass."""
    draws = np.stack([np.concatenate(np.split(x, 2, axis=1)) for x in samples.values()])
    if not np.isfinite(draws).all() or (draws == draws[..., :1]).all(axis=(1, 2)).any():
        return Diagnostics(0.0, np.inf, int(diverging.sum()))
    bulk = _normal_scores(draws)
    folded = _normal_scores(abs(draws - np.median(draws, axis=(1, 2), keepdims=True)))
    # A noisy autocorrelation can overshoot, even to below zero; draws are worth no more than one.
    inverse = np.maximum(1 / effective_sample_size(bulk), 1 / draws[0].size)
    r_hat = max(gelman_rubin(bulk).max(), gelman_rubin(folded).max())
    return Diagnostics(float(1 / inverse.max()), float(r_hat), int(diverging.sum()))


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """From (parameter, chain, draw) to the normal quantiles of the ranks, with parameters last."""
    flat = draws.reshape(len(draws), -1)
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, flat.argsort(axis=1), _quantiles(flat.shape[1]), axis=1)
    return np.moveaxis(scores.reshape(draws.shape), 0, -1)


@lru_cache(maxsize=1)
def _quantiles(count: int) -> np.ndarray:
    return ndtri((np.arange(count) + 0.625) / (count + 0.25))
