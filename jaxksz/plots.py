"""The corner plot and the error budget (the paper's Figs. 7 and 4). Each returns its figure."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter

from .checks import choose
from .emulation.emulator import Emulator
from .inference.posterior import Posterior
from .observation.curves import late_template, published_emulator_error
from .observation.mocks import A_HKSZ
from .observation.setups import BAND_CENTRES, Setup, as_setup
from .observation.surveys import SURVEYS, Survey
from .text import printable

# Okabe and Ito's colours, which stay distinct under colour blindness.
_COLOURS = ("#009E73", "#0072B2", "#D55E00", "#CC79A7", "#E69F00", "#56B4E9")
_LABELS = {
    "f_x": r"$f_X$",
    "r_hs": r"$r_\mathrm{H/S}$",
    "log10_tau_sf": r"$\log_{10}\tau_\mathrm{SF}$ [Gyr]",
    "log10_m_min": r"$\log_{10}M_\mathrm{min}$ [$M_\odot$]",
    "f_esc": r"$f_\mathrm{esc}$",
    "a_hksz": r"$A_\mathrm{hkSZ}$ [$\mu$K$^2$]",
    "a_bias": r"$A_\mathrm{bias}$",
    "tau": r"$\tau_\mathrm{CMB}$",
    "z_mid": r"$z_\mathrm{mid}$",
    "duration": r"$\Delta z$",
}
_BINS = 36


def corner(*posteriors: Posterior, parameters: Sequence[str] | None = None) -> Figure:
    """68% and 95% regions, over the first posterior's prior in grey, with its truth dashed."""
    first = posteriors[0]
    shared = {n: None for n in first.samples if all(n in other.samples for other in posteriors)}
    names = list(parameters or (name for name in shared if name not in ("z_mid", "duration")))
    for name in names:
        choose("parameter", name, shared)
    edges = {name: _edges(name, posteriors) for name in names}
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
        _panel(axis, first.prior_samples, shown, bins, "0.55", prior=True)
        for index, posterior in enumerate(posteriors):
            _panel(
                axis, posterior.samples, shown, bins, _COLOURS[index % len(_COLOURS)], prior=False
            )
        for name, line in zip(shown, (axis.axvline, axis.axhline), strict=False):
            if name in first.data.truth:
                line(float(first.data.truth[name]), color="k", linestyle="--", linewidth=0.8)
        axis.set_xlim(bins[0][[0, -1]])
        axis.locator_params(nbins=3)
        axis.tick_params(labelleft=column == 0 and row > 0, left=row != column)
        axis.set_ylim((0, 1.1) if row == column else bins[1][[0, -1]])
        if row == len(names) - 1:
            axis.set_xlabel(_LABELS.get(shown[0], shown[0]))
        if column == 0 and row > 0:
            axis.set_ylabel(_LABELS.get(shown[1], shown[1]))

    handles: list[Any] = [
        Line2D([], [], color=_COLOURS[index % len(_COLOURS)], label=_legend_entry(posterior))
        for index, posterior in enumerate(posteriors)
    ]
    legend = figure.legend(handles=[*handles, Patch(color="0.8", label="prior")], frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    _credit(
        figure, *(f"Catalogue: {p.catalogue}" for p in posteriors), f"Data: {first.data.origin}"
    )
    return figure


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
    axis: Any, samples: Any, names: list[str], bins: Any, colour: str, *, prior: bool
) -> None:
    columns = [samples[name].ravel() for name in names]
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
        axis.plot(centres[0], density, color=colour)
    elif prior:
        axis.pcolormesh(*bins, density.T, cmap="Greys", vmin=0, vmax=3.2)
    else:
        ranked = np.sort(density.ravel())
        levels = ranked[np.searchsorted(ranked.cumsum(), np.array([0.05, 0.32]) * ranked.sum())]
        for level in levels:
            axis.contourf(*centres, density.T, [level, 2], colors=[colour], alpha=0.25)
        axis.contour(*centres, density.T, np.unique(levels), colors=[colour], linewidths=1)


def error_budget(
    parameters: Any,
    *,
    surveys: Sequence[str | Survey] = tuple(SURVEYS),
    setup: str | Setup = "realistic",
    emulator: Emulator | None = None,
    ell: Any = BAND_CENTRES,
    a_hksz: float = A_HKSZ,
    template: str = "gorce",
) -> Figure:
    """The emulated signal beside each term of the error on a band, with a panel for each survey."""
    emulator, setup, ell = emulator or Emulator.load(), as_setup(setup), np.asarray(ell, float)
    patchy = np.asarray(emulator(parameters, ell).patchy)
    late = a_hksz * late_template(ell, template)
    if setup.published_error:
        model = published_emulator_error(ell)
    else:
        model = patchy * np.sqrt(emulator.fractional_covariance(ell).diagonal())
    figure, axes = plt.subplots(
        1,
        len(surveys),
        figsize=(2.5 + 4 * len(surveys), 5),
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for axis, survey in zip(axes[0], map(Survey.named, surveys), strict=True):
        terms = survey.error_budget(ell, patchy + late, setup=setup)
        total = np.hypot(sum(terms.values()), model)
        axis.semilogy(ell, patchy + late, "o-", color="k", markersize=4, label="kSZ signal")
        axis.plot(ell, late, ":", color="0.4", label="late-time")
        axis.plot(ell, patchy, "--", color="0.4", label="patchy")
        axis.plot(ell, total, color=_COLOURS[2], linewidth=2.5, label="total error")
        styles = zip(
            ("-.", ":", "--", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3))), (3, 0, 1, 4, 5), strict=True
        )
        for (name, sigma), (dashes, colour) in zip(
            ({"model": model} | terms).items(), styles, strict=False
        ):
            axis.plot(ell, sigma, linestyle=dashes, color=_COLOURS[colour], label=name)
        axis.set_title(printable(f"{survey.name}, {setup.name} set-up"), parse_math=False)
        axis.set_xlabel(r"multipole $\ell$")
    axes[0, 0].set_ylabel(r"$D_\ell$ and its error per band [$\mu$K$^2$]")
    axes[0, -1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    _credit(figure, f"Catalogue: {emulator.catalogue}")
    return figure


def _credit(figure: Figure, *lines: str) -> None:
    text = "\n".join(dict.fromkeys(map(printable, lines)))
    figure.supxlabel(text, fontsize=8, color="0.3", parse_math=False)
