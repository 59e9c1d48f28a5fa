"""Each real LoReLi II spectrum, fitted by a model that was calibrated without it.

The stand-in's constants, its error covariance and the damping correction all leave that run out.
Many runs lie on the prior's edge, where even a perfect model misses. So each has a control: mocks
at the same parameters, from the fit's own model and error.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

import jaxksz as jk

from .._core.io import files
from ..models.stand_in import widened
from ..observation.mocks import A_HKSZ
from ..observation.surveys import SURVEYS
from ..simulations import loreli
from .study import Study, Table

NAME = "jaxksz stand-in model, calibrated without the run that is fitted (not LoReLi II itself)"
PARAMETERS = ("log10_tau_sf", "log10_m_min", "f_esc", "a_hksz")
_SETUPS = "paper", "optimistic"  # the realistic one leaves the galaxies to their prior
_TRAINING_RUNS = 2048  # which emulate to 0.2%, against the stand-in's 4%
_REACHES = {68: 0.9945, 95: 1.96}  # of a Gaussian's intervals, in its widths


def run(
    key: jax.Array,
    *,
    surveys: Sequence[str] = tuple(SURVEYS),
    setups: Sequence[str] = _SETUPS,
    draws: int = 32,
) -> Study:
    """Every run is fitted under `draws` draws of the noise."""
    runs, found, warnings = loreli.spectrum_runs(), defaultdict(list), []
    for number in runs:
        emulator = emulator_without(number, key)
        for case, (setup, survey) in enumerate(itertools.product(setups, surveys)):
            own_key = jax.random.fold_in(key, 10 * number + case)
            options: dict[str, Any] = {"setup": setup, "survey": survey, "key": own_key}
            real = jk.loreli_mock(number, a_hksz=np.full(draws, A_HKSZ), **options)
            truth = real[0].truth
            fixed = {name: truth[name] for name in (*loreli.DOMAIN.names, "a_hksz")}
            control = jk.prior_mocks(draws, emulator=emulator, fixed=fixed, **options)
            both = jk.Bandpowers(
                real.ell,
                np.concatenate([real.d_ell, control.d_ell]),
                np.concatenate([real.sigma, control.sigma]),
                truth=fixed,
            )
            fits = jk.fit_many(both, key=own_key, emulator=emulator, setup=setup, sky=False)
            warnings += [f"run {number}: {text}" for text in fits.diagnostics.warnings_for_stack()]
            found[f"{setup}, {survey}"].append(_inside(fits).reshape(-1, len(PARAMETERS), 2, draws))

    edges = [loreli.on_the_edge(loreli.run_parameters(number)) for number in runs]
    interior = ~np.array([[edge.get(name, False) for name in PARAMETERS] for edge in edges])
    return Study(
        [
            f"Catalogue: {NAME}",
            f"Data: {len(runs)} real LoReLi II spectra, damping corrected; {draws} noise draws",
        ],
        {case: _table(np.mean(inside, axis=-1), interior) for case, inside in found.items()}
        | {"Runs": {"off the edge": dict(zip(PARAMETERS, interior.sum(0).tolist(), strict=True))}},
        warnings,
    )


def emulator_without(number: int, key: jax.Array) -> jk.Emulator:
    with files.reading(files.DATA / "calibration.h5", "table") as (table, metadata):
        (row,) = np.flatnonzero(table["runs"] == number)
    constants = dict(zip(metadata["constants"], table["constants_without_run"][row], strict=True))
    error = jk.ModelError(*(table[f"error_without_run_{p}"][row] for p in ("patchy", "derived")))
    catalogue = jk.StandIn.from_constants(constants).catalogue(_TRAINING_RUNS, key=key)
    catalogue = dataclasses.replace(catalogue, name=NAME, real_run_error=widened(error))
    return jk.train(catalogue, key=key, recipe=jk.Recipe(epochs=100)).emulator


def _inside(fits: jk.Posterior) -> np.ndarray:
    """Whether each truth is inside each kind of interval, in the order of `_table`."""
    summary, calibration = fits.summary(), fits.calibration()
    by_name = [
        *(fits.covers(level / 100) for level in _REACHES),
        *({n: abs(summary[n].bias) < reach for n in PARAMETERS} for reach in _REACHES.values()),
        *(calibration.inside(level / 100) for level in _REACHES),
    ]
    return np.array([[inside[name] for name in PARAMETERS] for inside in by_name])


def _table(shares: np.ndarray, interior: np.ndarray) -> Table:
    """`shares` is (run, interval, parameter, real or control)."""
    rows, everywhere = {}, np.ones_like(interior)
    kinds = {"shortest": everywhere, "mean +- sigma": everywhere, "central, off the edge": interior}
    for interval, (kind, level) in enumerate(itertools.product(kinds, _REACHES)):
        for side, label in enumerate(("", ", control")):
            share = 100 * np.average(shares[:, interval, :, side], axis=0, weights=kinds[kind])
            rows[f"% inside {level}%: {kind}{label}"] = dict(zip(PARAMETERS, share, strict=True))
    return rows
