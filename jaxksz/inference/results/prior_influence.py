"""Whether a number is a measurement, a limit, or mostly its prior."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...observation.measurements import PATCHY
from ..attempts import is_constant
from ..fisher import PRIOR_DOMINATES

_BINS = 20
_PILED = 0.25  # the likelihood at an edge, over its peak
_EXCLUDED = 0.2  # of the prior, which a limit must rule out to be the data's


class Influence(NamedTuple):
    """Why a mean and a sigma are not a measurement.

    Attributes:
        prior_share: the posterior's variance over the prior's, from their central 68% intervals.
        edge: "lower" or "upper" if the likelihood stays high up to that end of the prior alone.
        limit: the 95% limit on the other side, if it is the data's and not the prior's.
    """

    prior_share: float
    edge: str | None
    limit: float | None

    @property
    def headline(self) -> str:
        if self.limit is not None:
            return f"LIMIT: {'<' if self.edge == 'lower' else '>'} {self.limit:.3g} at 95%"
        return "PRIOR-DOMINATED"

    def __str__(self) -> str:
        return self.headline + f", at the {self.edge} edge" * bool(self.edge)


def influence(draws: np.ndarray, prior: np.ndarray, has_edges: bool = True) -> Influence | None:
    """None for a measurement. Both are flat arrays of one number's draws."""
    if not np.isfinite(draws).all() or is_constant(prior[None]):
        return None
    widths = [np.ptp(np.quantile(x, [0.16, 0.84])) for x in (draws, prior)]
    share = float((widths[0] / widths[1]) ** 2) if widths[1] else 1.0
    # In the prior's own quantiles the prior is flat, so the draws' density is the likelihood.
    below = np.interp(draws, np.sort(prior), np.linspace(0, 1, prior.size))
    sides = {"lower": (below, 0.95), "upper": (1 - below, 0.05)}
    piled = [edge for edge, (distance, _) in sides.items() if has_edges and _piles_up(distance)]
    if len(piled) != 1:
        return Influence(share, None, None) if piled or share > PRIOR_DOMINATES else None
    distance, level = sides[piled[0]]
    is_limit = np.quantile(distance, 0.95) < 1 - _EXCLUDED
    return Influence(share, piled[0], float(np.quantile(draws, level)) if is_limit else None)


def _piles_up(distance: np.ndarray) -> bool:
    counts, _ = np.histogram(distance, _BINS, (0, max(np.quantile(distance, 0.975), 1e-9)))
    return bool(counts[0] > _PILED * counts.max())


def prior_range(prior: Mapping[str, np.ndarray]) -> str:
    """One line on the skies that the model allows."""
    spans = [
        "{} {:.2g} to {:.2g}".format(name, *np.quantile(prior[name], [0.005, 0.995]))
        for name in (PATCHY, "tau", "z_mid", "duration")
        if name in prior
    ]
    return f"This model assumes a sky with {', '.join(spans)} (99% of its prior)"
