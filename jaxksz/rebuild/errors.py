"""The bundled models' errors, measured against the simulations that are bundled."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.optimize import brentq, least_squares, minimize

from .._core.checks import replaced
from .._core.io import files
from ..models.emulation.emulator import Emulator
from ..models.library import as_model
from ..models.model import PIVOT, Model
from ..models.stand_in import real_run_error
from ..physics.histories import PowerLawHistory
from ..physics.ksz import ELL_MAX, ELL_MIN
from ..simulations.catalogue import Catalogue
from ..simulations.conventions import FORMULA_ERROR
from ..simulations.model_error import ModelError
from ..studies.simulated_skies import PatchySky, loreli_skies, suite_skies

_NODES = np.geomspace(ELL_MIN, ELL_MAX, 49).round()
_FLOOR = 0.004  # the digitising and binning noise of a simulated spectrum, which the sky lacks


def errors(folder: Path) -> None:
    _emulators(folder)
    # The other real runs, and the suite's test runs, are kept for the study of skies.
    sources = [
        loreli_skies(held_out=False),
        suite_skies("catalogue")[:20] + suite_skies("fine") * 20,
    ]
    arrays, names = {"ell": _NODES}, ("parametric", "wide")
    if not (bundled := files.DATA / "parametric_errors.h5").exists():  # the models load it
        blank = ModelError(np.zeros((_NODES.size,) * 2), np.zeros((3, 3)))
        files.write(
            bundled, "table", arrays | blank.to_arrays(names[0]) | blank.to_arrays(names[1]), {}
        )
    with jax.enable_x64():
        for name in names:
            arrays |= parametric_error(as_model(name), sources).to_arrays(name)
    files.write(folder / "parametric_errors.h5", "table", arrays, {})


def _emulators(folder: Path) -> None:
    """The suite's error is what doubling its resolution changes, in one run."""
    fine, seeds = (suite_skies(group) for group in ("fine", "seeds"))
    ell = Catalogue.load(files.DATA / "21cmfast_fine.h5").ell
    change = fine[0].patchy / np.mean([sky.patchy for sky in seeds], axis=0) - 1
    derived = fine[0].derived / np.mean([sky.derived for sky in seeds], axis=0) - 1
    # One run cannot show that every finer one would differ in the very same shape.
    patchy = np.outer(change, change) * _matern(ell, 2.0)
    found = {"21cmfast": ModelError(patchy, np.diag(derived**2)), "stand_in": real_run_error()}
    for name, error in found.items():
        emulator = Emulator.load(files.DATA / f"{name}_emulator.h5")
        replaced(emulator, real_run_error=error).save(folder / f"{name}_emulator.h5")


def parametric_error(model: Model, sources: list[list[PatchySky]]) -> ModelError:
    """What the model misses of each run, given its midpoint and duration and the best bubbles.

    Each list of runs has the same weight. The covariance is the likeliest smooth one.
    """
    fits = [[fit for sky in skies if (fit := _misfit(model, sky))] for skies in sources]

    def cost(ln_scales: np.ndarray) -> float:
        def one(ell: np.ndarray, misfit: np.ndarray, _: float) -> float:
            covariance = _covariance(ell, np.exp(ln_scales)) + _FLOOR**2 * np.eye(ell.size)
            return misfit @ np.linalg.solve(covariance, misfit) + np.linalg.slogdet(covariance)[1]

        return float(sum(np.mean([one(*fit) for fit in own]) for own in fits))

    bounds = [(-7, 0)] * 4 + [(-2, 0), (0, 1)]
    scales = np.exp(minimize(cost, [-3, -3, -3, -3, -1, 0.5], bounds=bounds).x)
    tau = np.mean([np.mean([fit[2] ** 2 for fit in own]) for own in fits])
    print(f"{model.name}: scales {scales.round(3)}, tau {tau**0.5:.3f}")
    return ModelError(_covariance(_NODES, scales) + FORMULA_ERROR**2, np.diag([tau, 0, 0]))


def _covariance(ell: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """An amplitude, a tilt, a curvature, and wiggles that grow towards low multipoles."""
    *polynomial, wiggles, length, growth = scales
    x = np.log(ell / PIVOT)
    rows = np.array([scale * x**power for power, scale in enumerate(polynomial)])
    sigma = wiggles * growth ** -x.clip(max=0)
    return rows.T @ rows + np.outer(sigma, sigma) * _matern(ell, length)


def _matern(ell: np.ndarray, length: float) -> np.ndarray:
    reach = np.sqrt(3) * abs(np.log(ell[:, None] / ell)) / length
    return (1 + reach) * np.exp(-reach)


def _misfit(model: Model, sky: PatchySky) -> tuple[np.ndarray, np.ndarray, float] | None:
    """The multipoles and the fractional misfits in D_ell and tau. None if out of range."""
    tau, z_mid, duration = sky.derived
    z_end = brentq(lambda z: PowerLawHistory(z_mid, z).duration - duration, 1, z_mid - 0.01)
    if not model.domain["z_end"].contains(z_end).holds:
        return None
    bubbles = model.domain.parameters[2:4]

    def predict(along: np.ndarray) -> Any:
        point = {p.name: p.from_axis(x) for p, x in zip(bubbles, along, strict=True)}
        return model({"z_mid": z_mid, "z_end": z_end, **point}, sky.ell)

    ends = np.array([[p.to_axis(p.lower), p.to_axis(p.upper)] for p in bubbles]).T
    best = predict(
        least_squares(lambda x: np.log(sky.patchy / predict(x).patchy), ends.mean(0), bounds=ends).x
    )
    return sky.ell, np.asarray(sky.patchy / best.patchy - 1), float(tau / best.tau - 1)
