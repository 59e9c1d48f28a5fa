"""The error budget (the paper's Fig. 4)."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from .._core.arrays import as_floats
from .._core.io.text import printable
from ..models.emulation.emulator import Emulator
from ..observation.curves import published_emulator_error
from ..observation.late import Template, late_template
from ..observation.mocks import A_HKSZ
from ..observation.setups import Setup, as_setup, bands_within
from ..observation.surveys import SURVEYS, Survey
from .style import COLOURS, credit


def error_budget(
    parameters: Any,
    *,
    surveys: Sequence[str | Survey] = tuple(SURVEYS),
    setup: str | Setup = "realistic",
    emulator: Emulator | None = None,
    ell: Any = None,
    a_hksz: float = A_HKSZ,
    template: Template = "gorce",
) -> Figure:
    """The emulated signal beside each term of the error on a band, with a panel for each survey."""
    emulator, setup = emulator or Emulator.load(), as_setup(setup)
    if ell is None:
        low, high = np.array([Survey.named(survey).ell_range for survey in surveys]).T
        ell = bands_within((max(emulator.ell[0], *low), min(emulator.ell[-1], *high)))
    ell = np.asarray(as_floats(ell, name="ell"))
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
        if survey.uses_channels(setup):
            unknown = np.linalg.norm(survey.marginalised_errors(ell), axis=0)
            total = np.hypot(total, unknown)
            axis.plot(ell, unknown, "x-", color="0.6", label="marginalising the foregrounds")
        axis.semilogy(ell, patchy + late, "o-", color="k", markersize=4, label="kSZ signal")
        axis.plot(ell, late, ":", color="0.4", label="late-time")
        axis.plot(ell, patchy, "--", color="0.4", label="patchy")
        axis.plot(ell, total, color=COLOURS[2], linewidth=2.5, label="total error")
        styles = zip(
            ("-.", ":", "--", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3))), (3, 0, 1, 4, 5), strict=True
        )
        for (name, sigma), (dashes, colour) in zip(
            ({"model": model} | terms).items(), styles, strict=False
        ):
            axis.plot(ell, sigma, linestyle=dashes, color=COLOURS[colour], label=name)
        axis.set_title(printable(f"{survey.name}, {setup.name} set-up"), parse_math=False)
        axis.set_xlabel(r"multipole $\ell$")
    axes[0, 0].set_ylabel(r"$D_\ell$ and its error per band [$\mu$K$^2$]")
    axes[0, -1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    credit(figure, f"Catalogue: {emulator.catalogue}")
    return figure
