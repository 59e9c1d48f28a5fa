"""Simulation-based calibration (Talts et al. 2018): fit mocks of the prior and rank the truths."""

import dataclasses
import hashlib
import json
import time
import warnings
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from .._core.batches import MAX_CHUNK, default_chunk
from .._core.checks import require_key, whole_number
from .._core.io import files, writing
from ..errors import FitWarning, InputError
from ..observation.bandpowers import MAX_COVARIANCE_ENTRIES
from ..observation.spectra.spectra import Spectra
from ..observation.surveys import Survey
from ..observation.windows import Windows
from ..samplers.diagnostics import MIN_ESS
from .fitting import MAX_STACK_ESS, fit_stack
from .prior_mocks import MockMaker
from .problem import drawn_names
from .results.calibration import Calibration

MAX_FITS = 1_000_000
_SAVING_SHARE = 0.05  # of the time, at most


def sbc(
    *,
    fits: int = 1000,
    key: jax.Array,
    survey: str | Survey | Spectra = "stage4",
    ell: Any = None,
    delta_ell: Any = None,
    windows: Windows | None = None,
    ess: int = MIN_ESS,
    max_draws: int | None = None,
    chunk: int | None = None,
    path: files.PathLike | None = None,
    progress: bool = True,
    **options: Any,
) -> Calibration:
    """Fit `prior_mocks` as `fit_many` does, and check that the truths rank evenly.

    Args:
        fits: up to a million. A longer run begins with the fits of a shorter one.
        ell: the bands. By default they are those of the paper that the model and noise cover.
        chunk: how many fits are in hand at a time. It bounds the memory, and changes no result.
        path: a file to keep the report in as it grows. If it exists, the run goes on from it.
            A second run is refused while one is using it.
        progress: whether to show a bar, on standard error.
        options: those of `fit` that describe the model. Each mock draws its own measurements.

    A failed check or an unconverged fit raises a `FitWarning`, and stands in the report.
    """
    fits = whole_number("fits", fits, 1, MAX_FITS)
    maker = MockMaker(survey, ell, delta_ell, windows, options)
    chunk = whole_number("chunk", default_chunk() if chunk is None else chunk, 1, MAX_CHUNK)
    chunk = min(chunk, max(MAX_STACK_ESS // 10 // max(ess, MIN_ESS), 1))
    chunk = min(chunk, MAX_COVARIANCE_ENTRIES // 8 // maker.problem.data.ell.size**2)
    recipe = _recipe(maker, require_key(key), ess, max_draws)

    def run(start: int, stop: int, bar: Any) -> Calibration:
        problem = maker.problem_for(maker.stack(key, start, stop))
        found = fit_stack(problem, key, start, ess, max_draws, bar.update).calibration()
        return dataclasses.replace(found, recipe=recipe)

    with writing.reserving(path):
        parts = [] if path is None else _resumed(path, recipe)
        done = min(sum(map(len, parts)), fits)
        with (
            tqdm(total=fits, initial=done, unit="fit", disable=not progress, leave=False) as bar,
            _saving(path, parts) as save_if_due,
        ):
            for start in range(done, fits, chunk):
                parts.append(run(start, min(start + chunk, fits), bar))
                save_if_due()
    report = Calibration.joined(parts, fits=fits)
    for message in report.warnings:
        warnings.warn(message, FitWarning, stacklevel=2)
    return report


def _recipe(maker: MockMaker, key: jax.Array, ess: int, max_draws: int | None) -> dict[str, Any]:
    problem, mocks = maker.problem, maker.recipe
    density, windows = mocks.density, mocks.binning.windows
    recipe = {
        "jaxksz version": version("jaxksz"),
        "key": jax.random.key_data(key),
        "model": [problem.model.name, problem.model.domain.to_json(), _digest(problem.model)],
        "measurements": [drawn_names(likelihood)[:1] for likelihood in problem.published],
        "set-up": repr(problem.setup),
        "survey": [maker.survey, _digest(mocks.noise)],
        "bands": [problem.data.ell, windows and windows.digest],
        "template or terms": [str(problem.template), _digest(mocks.shapes)],
        "prior": [problem.free, _digest(density.prior)],
        "ess or max_draws": [ess, max_draws],
        # A function is known by the program that it traces to, with all that it closes over.
        "model, likelihood or version of JAX": _digest(np.frombuffer(maker.program(key), np.uint8)),
    }
    return json.loads(json.dumps(recipe, default=lambda array: np.asarray(array).tolist()))


def _digest(tree: Any) -> str:
    numbers = b"".join(np.float32(leaf).tobytes() for leaf in jax.tree.leaves(tree))
    return hashlib.sha256(numbers).hexdigest()


def _resumed(path: files.PathLike, recipe: dict[str, Any]) -> list[Calibration]:
    if not Path(path).exists() or not Path(path).stat().st_size:
        return []
    earlier = Calibration.load(path)
    writing.check_writable(path, "calibration")
    if changed := [name for name, value in recipe.items() if earlier.recipe.get(name) != value]:
        raise InputError(
            f"{path} holds a calibration with another {', '.join(changed)}, so it cannot be"
            " resumed: move it, or name another file"
        )
    return [earlier]


@contextmanager
def _saving(path: files.PathLike | None, parts: list[Calibration]) -> Any:
    """Saves new `parts` as often as is cheap, and on the way out, even after an interrupt."""
    saved, due = len(parts), 0.0

    def save(*, at_once: bool = False) -> None:
        nonlocal saved, due
        began = time.monotonic()
        if path is not None and len(parts) > saved and (at_once or began >= due):
            Calibration.joined(parts).save(path)
            saved, due = len(parts), began + (time.monotonic() - began) / _SAVING_SHARE

    try:
        yield save
    finally:
        save(at_once=True)
