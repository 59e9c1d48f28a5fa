"""The commands `fisher` and `template`."""

from argparse import Namespace
from typing import Any

import jax
import numpy as np

import jaxksz as jk

from .._core.io.text import as_text, table
from ..interop.foreground import Foreground
from ..observation.mocks import A_HKSZ
from .choices import chosen_model, chosen_surveys, chosen_template, default_point, model_options
from .report import Report, by_name

_LEVERS = {"f_sky": "f_sky", "beam_fwhm": "beam, arcmin", "noise": "depth, uK arcmin"}


def fisher(options: Namespace) -> Report:
    model, (survey,) = chosen_model(options), chosen_surveys(options, ["stage4"])
    point = default_point(model.domain) | by_name(options.at, model)
    choices = {"a_hksz": point.pop("a_hksz", None), "ell": options.ell}

    def forecast(survey: jk.Survey) -> jk.Fisher:
        return jk.fisher(point, survey=survey, **choices, **model_options(options, model))

    found = forecast(survey)
    # A published curve already holds the beam and the depth.
    levers = ["f_sky"] if survey.residual else list(_LEVERS)
    by_survey = jax.jit(jax.grad(lambda survey: forecast(survey).sigma["tau"]))(survey)
    slopes = {name: float(getattr(by_survey, name)) for name in levers}
    rows = [
        [_LEVERS[name], f"{value:g}", f"{slope:+.2g}", f"{slope * value / found.sigma['tau']:+.3f}"]
        for name, slope in slopes.items()
        for value in [float(getattr(survey, name))]
    ]
    figures: dict[str, Any] = {
        "truth": found.values,
        "sigma": found.sigma,
        "prior_share": found.prior_share,
        "prior_dominated": found.prior_dominated,
    }
    as_json = {
        "setup": options.setup or "realistic",
        "survey": survey.name,
        "catalogue": model.name,
        "parameters": {
            name: {what: np.asarray(row[name]).item() for what, row in figures.items()}
            for name in found.names
        },
        "covariance": np.asarray(found.covariance).tolist(),
        "sigma_tau_slopes": slopes,
    }
    header = ["sigma(tau) against", "value", "slope", "in logarithms"]
    return Report(as_json, f"{found!r}\n\n{table([header, *rows])}")


def template(options: Namespace) -> Report:
    choices = {name: getattr(options, name) for name in ("model", "emulator", "sky")}
    choices["template"] = chosen_template(options)
    model = Foreground(**choices).model
    point = default_point(model.domain) | ({"a_hksz": A_HKSZ} if model.needs_template else {})
    point |= by_name(options.at, model)
    jk.write_template(options.out, point, part=options.part, **choices)
    text = as_text(f"Model: {model.name}", f"Wrote {options.out}")
    return Report({"catalogue": model.name, "parameters": point, "out": options.out}, text)
