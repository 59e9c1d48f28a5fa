"""The commands `fit` and `forecast`."""

import itertools
import math
from argparse import Namespace
from typing import Any

import equinox as eqx
import jax
import numpy as np

import jaxksz as jk

from .._core.io.text import as_text
from .._core.io.writing import check_writable
from ..inference.choices import default_model
from ..interop.sacc import read_bands
from ..models.model import EmulatorModel
from ..observation.measurements import PATCHY
from ..observation.mocks import A_HKSZ
from ..observation.setups import as_setup
from ..observation.surveys import SURVEYS
from ..simulations import loreli
from ..survey_names import CHANNEL_SURVEYS
from .choices import chosen_model, chosen_surveys, chosen_template, default_point, model_options
from .report import NOT_CONVERGED, Report, by_name, made_folder, save_figure

_NOT_THE_PAPERS = {*CHANNEL_SURVEYS} - {*SURVEYS}
# The paper's Table 3: the mean, CI68+ / 2 and b*.
TABLE_3 = {
    "so-lat": {
        "log10_tau_sf": ("1.18", "0.24", "-0.42"),
        "log10_m_min": ("8.72", "0.50", "+0.38"),
        "f_esc": ("0.33", "0.072", "+0.76"),
        "a_bias": ("1.01", "0.035", "-1.01"),
        "a_hksz": ("2.94", "0.018", "+2.0"),
        "tau": ("0.054", "0.0023", "-0.43"),
    },
    "stage4": {
        "log10_tau_sf": ("1.28", "0.15", "-0.0010"),
        "log10_m_min": ("8.48", "0.31", "-0.16"),
        "f_esc": ("0.26", "0.033", "-0.52"),
        "a_bias": ("1.06", "0.024", "+0.60"),
        "a_hksz": ("2.90", "0.0064", "-0.041"),
        "tau": ("0.053", "0.0018", "-1.02"),
    },
}


def fit(options: Namespace) -> Report:
    data = _data(options)
    if options.model or options.emulator:
        model = chosen_model(options)
    else:
        named = [n.replace("-", "_") for n in (*dict(options.fix or ()), *(options.free or ()))]
        model = default_model(data, as_setup(options.setup or "realistic"), named)
    folder = made_folder(options.out, ["posterior.h5", "corner.png"])
    posterior = _fit(data, model, options, sky=options.sky)
    if folder:
        posterior.save(folder / "posterior.h5")
        save_figure(jk.plots.corner(posterior), folder / "corner.png")
    return _report([posterior], _as_json(posterior), repr(posterior))


def _data(options: Namespace) -> Any:
    if options.spectra:
        if options.file or options.windows or options.quantity or options.tracers:
            raise jk.InputError("--spectra takes no FILE, --windows, --quantity or --tracers")
        return _spectra(options)
    if options.cmb:
        raise jk.InputError("--cmb goes with --spectra")
    if options.file is None and not options.measurements:
        raise jk.InputError("there is nothing to fit: give a FILE, --spectra or --measurements")
    data = read_bands(
        options.file, options.covariance, options.windows, options.quantity, options.tracers
    )
    if data is None and (options.ell_min, options.ell_max) != (None, None):
        raise jk.InputError("--ell-min and --ell-max go with a FILE of band powers")
    return data and data.between(
        options.ell_min or 0, math.inf if options.ell_max is None else options.ell_max
    )


def _spectra(options: Namespace) -> Any:
    names = "covariance", "cmb", "ell_min", "ell_max"
    return jk.read_spectra(options.spectra, **{name: getattr(options, name) for name in names})


def extract(options: Namespace) -> Report:
    check_writable(options.out, "band-power table")
    bands = jk.ksz_bandpowers(_spectra(options), key=jax.random.key(options.seed))
    bands.write(options.out)
    arrays = {name: getattr(bands, name).tolist() for name in ("ell", "d_ell", "covariance")}
    return Report(
        arrays | {"data": bands.origin, "out": options.out}, f"{bands!r}\nWrote {options.out}"
    )


def forecast(options: Namespace) -> Report:
    model, folder = chosen_model(options), made_folder(options.out)
    emulator = model.function if isinstance(model, EmulatorModel) else None
    surveys, template = chosen_surveys(options, SURVEYS), chosen_template(options)
    # Only the stand-in shares the conventions of the real spectrum, and of the paper's errors.
    stands_in = emulator is not None and emulator.real_run_error is not None
    stands_in &= model.domain.names == loreli.DOMAIN.names
    real = stands_in and not options.at and all(survey.name in SURVEYS for survey in surveys)
    point = default_point(model.domain) | by_name(options.at, model)
    a_hksz = point.pop("a_hksz", A_HKSZ if model.needs_template else None)
    both = stands_in and not any(
        survey.residual or survey.name in _NOT_THE_PAPERS for survey in surveys
    )
    setups = [options.setup] if options.setup else ["paper", "realistic"] if both else ["realistic"]

    posteriors = []
    for setup, survey in itertools.product(setups, surveys):
        choices = {"survey": survey, "setup": setup, "a_hksz": a_hksz, "template": template}
        if real:
            data = _real_mock(emulator, point, choices)
        else:
            data = jk.mock(point, model=model, **choices)
        posteriors.append(_fit(data, model, options))
        if folder:
            label = "noise" if options.noise else survey.name
            posteriors[-1].save(folder / f"posterior_{setup}_{label}.h5")
    for setup in setups if folder else ():
        corner = jk.plots.corner(*(p for p in posteriors if p.setup.name == setup))
        save_figure(corner, folder / f"corner_{setup}.png")
        if emulator is not None:
            choices = {"setup": setup, "a_hksz": a_hksz, "template": template}
            budget = jk.plots.error_budget(point, surveys=surveys, emulator=emulator, **choices)
            save_figure(budget, folder / f"error_budget_{setup}.png")
    text = "\n\n".join(_beside_table_3(p) if real else repr(p) for p in posteriors)
    return _report(posteriors, [_as_json(posterior) for posterior in posteriors], text)


def _real_mock(emulator: Any, point: dict[str, float], choices: Any) -> jk.Bandpowers:
    data = jk.loreli_mock(**choices)
    # As in the paper, the true a_bias is how far the run lies above the emulator.
    patchy = data.d_ell - choices["a_hksz"] * jk.late_template(data.ell, choices["template"])
    a_bias = np.mean(patchy / np.asarray(emulator(point, data.ell).patchy))
    return eqx.tree_at(lambda data: data.truth, data, data.truth | {"a_bias": a_bias})


def _fit(data: Any, model: jk.Model, options: Namespace, sky: bool | None = None) -> jk.Posterior:
    return jk.fit(data, key=jax.random.key(options.seed), sky=sky, **model_options(options, model))


def _beside_table_3(posterior: jk.Posterior) -> str:
    summary, published = posterior.summary(), TABLE_3[str(posterior.data.survey)]
    header, *rows = summary.rows()
    rows = [[*row[:-1], "|", *published.get(row[0], "---"), row[-1]] for row in rows]
    return as_text(*summary.heading, [[*header[:-1], "|", "Table 3", "CI68+/2", "b*", ""], *rows])


def _as_json(posterior: jk.Posterior) -> dict[str, Any]:
    parameters = {name: estimate._asdict() for name, estimate in posterior.summary().items()}
    diagnostics = posterior.diagnostics._asdict()
    return {
        "setup": posterior.setup.name,
        "survey": posterior.data.survey,
        "catalogue": posterior.catalogue,
        "data": posterior.data.origin,
        "parameters": parameters,
        **{name: parameters.pop(name) for name in ("duration", PATCHY) if name in parameters},
        "upper_limits_95": {
            name: {"limit": limit, "prior": prior}
            for name, (limit, prior) in posterior.limits.items()
        },
        "prior_dominated": posterior.prior_dominated,
        "prior_influence": {name: own._asdict() for name, own in posterior.prior_influence.items()},
        "assumptions": posterior.assumptions,
        "interval_68": posterior.interval(0.68),
        "interval_95": posterior.interval(0.95),
        "fixed": posterior.fixed,
        **{name: value if math.isfinite(value) else None for name, value in diagnostics.items()},
        "converged": posterior.converged,
        "chi_squared": posterior.chi_squared if math.isfinite(posterior.chi_squared) else None,
        "p_value": posterior.p_value if math.isfinite(posterior.p_value) else None,
        "describes_data": posterior.describes_data,
        "warnings": posterior.warnings,
    }


def _report(posteriors: list[jk.Posterior], as_json: Any, text: str) -> Report:
    warnings = [warning for posterior in posteriors for warning in posterior.warnings]
    converged = all(posterior.converged for posterior in posteriors)
    return Report(as_json, text, warnings, 0 if converged else NOT_CONVERGED)
