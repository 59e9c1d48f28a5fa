"""The commands `sbc` and `study`."""

from argparse import Namespace
from importlib import import_module

import jax

import jaxksz as jk

from .choices import chosen_model, chosen_surveys, model_options
from .report import NOT_CONVERGED, Report, made_folder, save_figure


def sbc(options: Namespace) -> Report:
    model, (survey,) = chosen_model(options), chosen_surveys(options, ["stage4"])
    folder = made_folder(options.out, ["ranks.png"])
    report = jk.sbc(
        fits=options.fits,
        key=jax.random.key(options.seed),
        survey=survey.spectra() if options.spectra else survey,
        ell=options.ell,
        chunk=options.chunk,
        path=folder and folder / "calibration.h5",
        progress=not options.quiet,
        **model_options(options, model),
    )
    if folder:
        save_figure(jk.plots.calibration(report), folder / "ranks.png")
    as_json = {
        "fits": len(report),
        "setup": options.setup or "realistic",
        "survey": survey.name,
        "catalogue": model.name,
        "coverage_68": report.coverage_68,
        "coverage_95": report.coverage_95,
        "unconverged": report.unconverged,
        "ess_min": float(report.diagnostics.ess_min.min()),
        "flagged": report.flagged,
        "passed": report.passed,
        "warnings": report.warnings,
    }
    status = 0 if report.converged_enough else NOT_CONVERGED
    return Report(as_json, repr(report), report.warnings, status)


def study(options: Namespace) -> Report:
    folder = made_folder(options.out)
    module = import_module(f"..studies.{options.name.replace('-', '_')}", __package__)
    result = module.run(jax.random.key(options.seed))
    for name, draw in result.figures.items() if folder else ():
        save_figure(draw(), folder / f"{name}.png")
    as_json = {"about": result.heading, "tables": result.tables, "warnings": result.warnings}
    return Report(as_json, repr(result), result.warnings)
