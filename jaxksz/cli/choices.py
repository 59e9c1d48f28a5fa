"""From options to a model, a survey and a point."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpyro.distributions as dist

from .._core.checks import all_hold, enforce, finite, positive
from .._core.domain import Domain
from ..errors import InputError
from ..models.library import as_model
from ..models.model import Model
from ..observation.late import TEMPLATES, LateTemplate
from ..observation.surveys import Survey
from ..simulations import loreli
from .report import by_name, spelt

_CURVE_HOLDS = "a noise curve holds the beam and the depth: give only --f-sky with it"
_PARAMETRIC = {
    "z_mid": 7.0,
    "z_end": 5.5,
    "log10_alpha0": 3.7,
    "kappa": 0.1,
    "log10_bubble_power": 0.7,
}


def chosen_model(options: Namespace) -> Model:
    return as_model(options.model, options.emulator)


def chosen_template(options: Namespace, default: Any = "gorce") -> Any:
    if options.template is None:
        return default
    is_file = options.template not in TEMPLATES and Path(options.template).exists()
    return LateTemplate.read(options.template) if is_file else options.template


def _priors(options: Namespace) -> dict[str, Any]:
    if (given := options.late_prior) is None:
        return {}
    if len(given) != 2:
        raise InputError("--late-prior takes a mean and a sigma, as in 2.5,0.5")
    enforce([finite("the mean of --late-prior", given[0]), positive("its sigma", given[1])])
    return {"a_hksz": dist.Normal(*given)}


def model_options(options: Namespace, model: Model) -> dict[str, Any]:
    return {
        "model": model,
        "measurements": options.measurements or (),
        "setup": options.setup,
        "template": chosen_template(options, None),
        "priors": _priors(options),
        "fixed": by_name(options.fix, model),
        "free": [spelt(name, model) for name in options.free or ()],
    }


def chosen_surveys(options: Namespace, default: Iterable[str]) -> list[Survey]:
    changes = {"f_sky": options.f_sky, "beam_fwhm": options.beam, "noise": options.depth}
    changes = {name: value for name, value in changes.items() if value is not None}
    if options.noise is not None:
        if options.survey or {*changes} - {"f_sky"}:
            raise InputError(_CURVE_HOLDS)
        file = options.noise, options.noise_column
        return [Survey.read(*file, f_sky=options.f_sky, quantity=options.noise_quantity)]
    if options.noise_column or options.noise_quantity:
        raise InputError("--noise-column and --noise-quantity go with --noise")
    surveys = [Survey.named(name) for name in ([options.survey] if options.survey else default)]
    if surveys[0].residual and {*changes} - {"f_sky"}:
        raise InputError(_CURVE_HOLDS)
    suffix = "-changed" * bool(changes)
    return [dataclasses.replace(one, **changes, name=one.name + suffix) for one in surveys]


def default_point(domain: Domain) -> dict[str, float]:
    """A fiducial point if the domain holds one, and otherwise the domain's centre."""
    for fiducial in loreli.run_parameters(loreli.FIDUCIAL_RUN), _PARAMETRIC:
        point = domain.held | fiducial
        if set(domain.names) <= set(point) and all_hold(domain.rules(point)):
            return {name: point[name] for name in domain.names}
    return domain.centre()
