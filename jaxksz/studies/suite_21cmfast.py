"""The bundled 21cmFAST emulator, against runs that it never saw.

Its held-out runs set its error model, so only the fresh runs test that model independently.
"""

from typing import Any

import jax
import numpy as np

import jaxksz as jk

from .._core.checks import replaced
from .._core.io import files
from ..models.emulation import targets
from ..models.emulation.training import split
from ..observation.surveys import SURVEYS
from ..simulations.model_error import DERIVED
from .study import Study, Table

_SHOWN = (1000, 1500, 2000, 3000, 4500, 6500)


def run(key: jax.Array, *, draws: int = 8) -> Study:
    """Every run is fitted under `draws` draws of the noise."""
    emulator, design = jk.Emulator.load("21cmfast"), jk.Catalogue.load("21cmfast")
    # These runs share the suite's resolution, so its error is left out.
    emulator = replaced(emulator, real_run_error=None)
    seeds, test, fine = (
        jk.Catalogue.load(files.DATA / f"21cmfast_{group}.h5")
        for group in ("seeds", "test", "fine")
    )
    held_out = split(design.domain.to_cube(design.varied), jax.random.key(0))[0]
    unseen = {"held-out": (design, held_out), "fresh": (test, np.arange(len(test)))}

    errors = {f"scatter of {len(seeds)} seeds": _summary(seeds, _logs(seeds).std(axis=0, ddof=1))}
    coverage, warnings = Table(), []
    for index, (group, (catalogue, rows)) in enumerate(unseen.items()):
        prediction = emulator({n: x[rows] for n, x in catalogue.varied.items()}, catalogue.ell)
        emulated = np.column_stack([prediction.patchy, *(getattr(prediction, n) for n in DERIVED)])
        misfit = _logs(catalogue)[rows] - np.log(emulated)
        errors[f"{rows.size} {group} runs"] = _summary(catalogue, np.sqrt(np.mean(misfit**2, 0)))
        for case, survey in enumerate(SURVEYS):
            own_key = jax.random.fold_in(key, 10 * index + case)
            data = jk.catalogue_mocks(
                catalogue, np.repeat(rows, draws), survey=survey, setup="optimistic", key=own_key
            )
            fits = jk.fit_many(data, key=own_key, emulator=emulator)
            warnings += fits.diagnostics.warnings_for_stack()
            coverage |= _coverage(fits, f"{rows.size} {group} runs, {survey}")

    ratios = {
        "twice the resolution": fine.patchy[0] / seeds.patchy.mean(axis=0),
        "measured momentum": (seeds.patchy_momentum / seeds.patchy).mean(axis=0),
    }
    return Study(
        [f"Catalogue: {emulator.catalogue}"],
        {
            "The emulator's rms error, %": errors,
            "% of truths inside the central interval": coverage,
            "D_ell over the suite's, at its centre": {
                name: _at_shown(seeds, ratio) for name, ratio in ratios.items()
            },
        },
        warnings,
        {
            "emulator_accuracy": lambda: jk.plots.emulator_accuracy(
                test, emulator, unseen["fresh"][1]
            )
        },
    )


def _logs(catalogue: jk.Catalogue) -> np.ndarray:
    """ln D_ell, then the logarithms of `DERIVED`."""
    levels, vectors = targets.encode(catalogue)
    ln_patchy, derived, _ = targets.decode(vectors, levels)
    return np.hstack([ln_patchy, np.log(derived)])


def _at_shown(catalogue: jk.Catalogue, values: np.ndarray) -> dict[str, Any]:
    return {f"{ell:g}": x for ell, x in zip(catalogue.ell, values, strict=True) if ell in _SHOWN}


def _summary(catalogue: jk.Catalogue, rms: np.ndarray) -> dict[str, Any]:
    patchy, derived = np.split(100 * rms, [catalogue.ell.size])
    overall = {"all ell": np.sqrt(np.mean(patchy**2))}
    return _at_shown(catalogue, patchy) | overall | dict(zip(DERIVED, derived, strict=True))


def _coverage(fits: jk.Posterior, about: str) -> Table:
    calibration = fits.calibration()
    return {
        f"{level}%: {about}": {
            name: 100 * calibration.inside(level / 100)[name].mean() for name in fits.samples
        }
        for level in (68, 95)
    }
