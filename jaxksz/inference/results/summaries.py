"""Means, widths and biases: plain, or by the paper's statistics (its sections 3.4.4 and 3.4.5)."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._core.checks import enforce, within
from ..._core.io.text import Block, Printed
from .prior_influence import Influence

_BINS = 40
_TAIL_STEP = 0.02
_DENSITY_FLOOR = 0.02  # of the peak, so that a few draws at the prior's edge cannot take over


class Estimate(NamedTuple):
    """`bias` is (mean - truth) / sigma. It and `truth` are None where the truth is not known.

    For a stack of fits each is an array.
    """

    mean: Any
    sigma: Any
    truth: Any
    bias: Any


def flattening_weights(samples: np.ndarray, prior_samples: np.ndarray) -> np.ndarray:
    """One over the prior's one-dimensional density at each sample."""
    counts, edges = np.histogram(prior_samples, _BINS)
    density = np.interp(samples, (edges[1:] + edges[:-1]) / 2, counts / counts.max())
    return 1 / np.maximum(density, _DENSITY_FLOOR)


def ci68_plus(samples: np.ndarray, weights: np.ndarray | None = None) -> Any:
    """Twice the larger distance from the mean to an end of the central 68% interval."""
    ends = np.quantile(samples, [0.16, 0.84], -1, weights=weights, method="inverted_cdf")
    return 2 * abs(ends - np.average(samples, -1, weights)).max(axis=0)


def shortest_interval(samples: np.ndarray, level: float, bounds: Any = None) -> tuple[Any, Any]:
    """Over the last axis. It ends on one of the prior's `bounds` if the draws pile up there."""
    enforce([within("level", level, 0.01, 0.99)])
    # Trying few places keeps the draws' own noise from choosing among them.
    below = np.linspace(0, 1 - level, 1 + 2 * math.ceil((1 - level) / (2 * _TAIL_STEP)))
    lower, upper = np.quantile(samples, [below, np.minimum(below + level, 1)], axis=-1)
    lower[0], upper[-1] = (-np.inf, np.inf) if bounds is None else bounds
    best = np.argmin(upper - lower, axis=0)[None]
    return np.take_along_axis(lower, best, 0)[0], np.take_along_axis(upper, best, 0)[0]


def estimate(
    samples: np.ndarray, truth: Any, *, conservative: bool, weights: np.ndarray | None = None
) -> Estimate:
    """sigma is the standard deviation or, if `conservative`, CI68+ / 2, which makes the bias b*.

    The draws are on the last axis.
    """
    mean: Any = np.average(samples, -1, weights)
    sigma = ci68_plus(samples, weights) / 2 if conservative else samples.std(axis=-1)
    if samples.ndim == 1:
        mean, sigma = float(mean), float(sigma)
    if truth is None or not np.any(sigma):
        return Estimate(mean, sigma, truth, None)
    with np.errstate(divide="ignore"):
        return Estimate(mean, sigma, truth, (mean - truth) / sigma)


@dataclasses.dataclass(frozen=True, repr=False)
class Summary(Printed, Mapping[str, Estimate]):
    """An `Estimate` for each parameter. It prints as a table, under the lines of `heading`."""

    estimates: dict[str, Estimate]
    heading: tuple[str, ...]
    paper_statistics: bool
    intervals: dict[str, tuple[float, float]]
    prior_influence: dict[str, Influence]

    def __getitem__(self, name: str) -> Estimate:
        return self.estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def rows(self) -> list[list[str]]:
        """The table's cells, with its header first."""
        sigma, bias = ("CI68+/2", "b*") if self.paper_statistics else ("sigma", "bias")
        rows = [["parameter", "mean", sigma, "truth", bias]] + [
            [name, f"{e.mean:.4g}", f"{e.sigma:#.2g}", _cell(e.truth, ".4g"), _cell(e.bias, "+.2f")]
            for name, e in self.items()
        ]
        if not self.paper_statistics:
            spans = ["{:.4g} to {:.4g}".format(*self.intervals[name]) for name in self]
            rows = [[*row, span] for row, span in zip(rows, ["68% interval", *spans], strict=True)]
        marks = ["", *(str(self.prior_influence.get(name, "")) for name in self)]
        return [[*row, mark] for row, mark in zip(rows, marks, strict=True)]

    def _blocks(self) -> list[Block]:
        return [*self.heading, self.rows()]


def _cell(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
