"""Many bands reduced to a few, so that a fit's cost is bounded.

The model is smooth in ell, so a least-squares spline through some of the bands loses next to
nothing.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

MAX_KEPT = 32


class Compressed(NamedTuple):
    """The bands that are `kept`, and the chi-squared that no smooth model could remove."""

    kept: np.ndarray
    data: np.ndarray
    template: np.ndarray
    noise: np.ndarray
    chi_squared_left_out: np.ndarray


def compress(
    ell: np.ndarray, data: np.ndarray, template: np.ndarray, noise: np.ndarray
) -> Compressed:
    """`data` is (fit, band). `noise` is one covariance, or one for each fit."""
    if ell.size <= MAX_KEPT:
        return Compressed(np.arange(ell.size), data, template, noise, np.zeros(len(data)))
    ln_ell = np.log(ell)
    kept = [ln_ell.argmin()]
    while len(kept) < min(MAX_KEPT, np.unique(ell).size):
        kept.append(abs(ln_ell[:, None] - ln_ell[kept]).min(axis=1).argmax())
    nodes = np.array(sorted(kept, key=ln_ell.__getitem__))
    spline = np.ones((ell.size, 1))
    if nodes.size > 1:
        spline = CubicSpline(ln_ell[nodes], np.eye(nodes.size))(ln_ell)
    whiten = np.linalg.inv(np.linalg.cholesky(noise))
    to_nodes = np.linalg.pinv(whiten @ spline) @ whiten
    fitted = to_nodes @ data[..., None]
    misfit = whiten @ (data[..., None] - spline @ fitted)
    return Compressed(
        nodes,
        fitted[..., 0],
        to_nodes @ template,
        to_nodes @ noise @ to_nodes.mT,
        np.sum(misfit**2, axis=(1, 2)),
    )
