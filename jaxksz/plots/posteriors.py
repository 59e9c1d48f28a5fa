"""The corner plot, and what a prior does to a Gaussian (the paper's Figs. 7 and 10)."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter

from .._core.checks import choose
from .._core.io.text import printable
from ..inference.attempts import is_constant
from ..inference.results.posterior import Posterior
from .style import COLOURS, credit, label, legend_above

_BINS = 36


def corner(*posteriors: Posterior, parameters: Sequence[str] | None = None) -> Figure:
    """68% and 95% regions, over the first posterior's prior in grey, with its truth dashed."""
    first = posteriors[0]
    shared = {n: None for n in first.samples if all(n in other.samples for other in posteriors)}
    repeats = {"z_mid", "duration"} - {*first.bounds}  # as derived numbers, they follow tau
    repeats |= {*first.foregrounds} - {"tsz_3000"}  # too many to show
    repeats |= {name for name in shared if is_constant(first.prior_samples[name][None])}
    names = list(parameters or (name for name in shared if name not in repeats))
    for name in names:
        choose("parameter", name, shared)
    edges = {name: _edges(name, posteriors) for name in names}
    influences = [posterior.prior_influence for posterior in posteriors]
    size = max(6.5, 1.7 * len(names))
    figure, axes = plt.subplots(
        len(names),
        len(names),
        figsize=(size, size),
        sharex="col",
        squeeze=False,
        layout="constrained",
    )
    for (row, column), axis in np.ndenumerate(axes):
        if column > row:
            axis.set_axis_off()
            continue
        shown = [names[column]] if row == column else [names[column], names[row]]
        bins = [edges[name] for name in shown]
        _panel(axis, first.prior_samples, shown, bins, {"color": "0.55"}, prior=True)
        for index, posterior in enumerate(posteriors):
            _panel(axis, posterior.samples, shown, bins, _style(index), prior=False)
        for name, line in zip(shown, (axis.axvline, axis.axhline), strict=False):
            if name in first.data.truth:
                line(float(first.data.truth[name]), color="k", linestyle="--", linewidth=0.8)
        axis.set_xlim(bins[0][[0, -1]])
        axis.locator_params(nbins=3)
        axis.tick_params(labelleft=column == 0 and row > 0, left=row != column)
        axis.set_ylim((0, 1.1) if row == column else bins[1][[0, -1]])
        if row == column:
            marks = [own[shown[0]].headline if shown[0] in own else "" for own in influences]
            if any(marks):
                lines = marks[:1] if len({*marks}) == 1 else [mark or "measured" for mark in marks]
                axis.set_title("\n".join(lines), fontsize=8, color=COLOURS[2])
        if row == len(names) - 1:
            axis.set_xlabel(label(shown[0]))
        if column == 0 and row > 0:
            axis.set_ylabel(label(shown[1]))

    handles: list[Any] = [
        Line2D([], [], **_style(index), label=_legend_entry(posterior))
        for index, posterior in enumerate(posteriors)
    ]
    legend = figure.legend(handles=[*handles, Patch(color="0.8", label="prior")], frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    credit(
        figure,
        *(f"Model: {p.catalogue}" for p in posteriors),
        f"Data: {first.data.origin}",
        *first.assumptions,
    )
    return figure


def _style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": ("-", "--", ":", "-.")[index % 4]}


def _legend_entry(posterior: Posterior) -> str:
    flags = [warning.partition(":")[0] for warning in posterior.warnings]
    parts = [f"{posterior.setup.name} set-up", posterior.data.survey, *flags]
    return printable(", ".join(filter(None, parts)))


def _edges(name: str, posteriors: Sequence[Posterior]) -> np.ndarray:
    """The prior's range, except for a_hksz, which is measured a thousand times better."""
    draws = [posterior.samples[name].ravel() for posterior in posteriors]
    if name != "a_hksz":
        draws.append(posteriors[0].prior_samples[name])
    ends = np.array([np.quantile(values, [2e-4, 1 - 2e-4]) for values in draws])
    return np.histogram_bin_edges(ends, _BINS)


def _panel(
    axis: Any, samples: Any, names: list[str], bins: Any, style: dict[str, Any], *, prior: bool
) -> None:
    columns, colour = [samples[name].ravel() for name in names], style["color"]
    if prior and "a_hksz" in names:
        # Its prior is flat and independent, and too few draws fall in so narrow a panel.
        at = names.index("a_hksz")
        low, high = max(bins[at][0], columns[at].min()), min(bins[at][-1], columns[at].max())
        columns[at] = np.interp(columns[at], np.quantile(columns[at], [0, 1]), [low, high])
    density = gaussian_filter(np.histogramdd(columns, bins)[0], 1.2 if prior else 0.9)
    density /= density.max()
    centres = [(edge[1:] + edge[:-1]) / 2 for edge in bins]
    if len(names) == 1 and prior:
        axis.fill_between(centres[0], density, color=colour, alpha=0.3, linewidth=0)
    elif len(names) == 1:
        axis.plot(centres[0], density, **style)
    elif prior:
        axis.pcolormesh(*bins, density.T, cmap="Greys", vmin=0, vmax=3.2)
    else:
        ranked = np.sort(density.ravel())
        levels = ranked[np.searchsorted(ranked.cumsum(), np.array([0.05, 0.32]) * ranked.sum())]
        for level in levels:
            axis.contourf(*centres, density.T, [level, 2], colors=[colour], alpha=0.25)
        axis.contour(
            *centres,
            density.T,
            np.unique(levels),
            colors=[colour],
            linewidths=1,
            linestyles=style["linestyle"],
        )


def prior_cut(samples: dict[str, np.ndarray], inside: np.ndarray, *about: str) -> Figure:
    """Each parameter's draws and their mean, before and after keeping those `inside` a prior."""
    size = max(3 * len(samples), 6), 3.7
    figure, axes = plt.subplots(1, len(samples), figsize=size, squeeze=False, layout="constrained")
    for axis, (name, draws) in zip(axes[0], samples.items(), strict=True):
        edges = np.histogram_bin_edges(draws, 2 * _BINS)
        for kept, colour, entry in (draws, "k", "all"), (draws[inside], COLOURS[0], "in the prior"):
            axis.hist(kept, edges, density=True, histtype="step", color=colour, label=entry)
            axis.axvline(kept.mean(), color=colour, linestyle="--")
        axis.set_xlabel(label(name))
    axes[0, 0].set_ylabel("density")
    legend_above(figure)
    credit(figure, *about)
    return figure
