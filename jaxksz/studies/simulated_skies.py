"""Patchy signals from simulations, as the sky would have them, with their true histories."""

from typing import NamedTuple

import numpy as np

from .._core.io import files
from ..models.emulation import targets
from ..models.library import as_model
from ..simulations import loreli
from ..simulations.catalogue import Catalogue
from ..simulations.conventions import LORELI, Correction
from ..simulations.model_error import DERIVED


class PatchySky(NamedTuple):
    """D_ell in µK² at `ell`. `derived` is tau, the midpoint and the duration."""

    ell: np.ndarray
    patchy: np.ndarray
    derived: np.ndarray


def suite_skies(group: str) -> list[PatchySky]:
    """Of the 21cmFAST suite's "catalogue", "seeds", "test" or "fine" runs."""
    runs = Catalogue.load(files.DATA / f"21cmfast_{group}.h5")
    levels, vectors = targets.encode(runs)
    derived, correction = targets.decode(vectors, levels)[1], Correction.of(runs.conventions)
    return [
        _corrected(runs.ell, *run, correction) for run in zip(runs.patchy, derived, strict=True)
    ]


def loreli_skies(*, held_out: bool) -> list[PatchySky]:
    """Every other real LoReLi II spectrum. Few histories are public, so they are the stand-in's."""
    skies = []
    for run in loreli.spectrum_runs()[not held_out :: 2]:
        ell, patchy = loreli.corrected_spectrum(run)
        found = as_model()(loreli.run_parameters(run), 3000).derived
        kept, derived = (ell >= 1000) & (ell <= 10000), [found[name] for name in DERIVED]
        skies.append(_corrected(ell[kept], patchy[kept], derived, Correction.of(LORELI)))
    return skies


def _corrected(ell: np.ndarray, patchy: np.ndarray, derived: list, by: Correction) -> PatchySky:
    return PatchySky(ell, by.patchy * patchy, np.array(derived, float) * [by.tau, 1, 1])
