"""The bundled products of the library's own models."""

from pathlib import Path

import jax
import numpy as np

from .. import files
from ..emulation.training import Recipe, train
from ..physics.electrons import GorceElectrons
from ..physics.histories import PowerLawHistory
from ..physics.ksz import ELL_MAX, ELL_MIN, ksz_spectrum
from ..simulations.stand_in import StandIn

RUNS = 8192


def late_template(folder: Path) -> None:
    ell = np.geomspace(ELL_MIN, ELL_MAX, 600)
    with jax.enable_x64():
        late = ksz_spectrum(ell, PowerLawHistory(7.0, 5.5), GorceElectrons(3.7, 0.1)).late
    metadata = {"source": "ksz_spectrum, for reionisation that ends at z = 5.5"}
    files.write(folder / "late_template.h5", "table", {"ell": ell, "d_ell": late}, metadata)


def emulator(folder: Path) -> None:
    catalogue = StandIn.load().catalogue(RUNS, key=jax.random.key(0))
    training = train(catalogue, key=jax.random.key(1), recipe=Recipe(epochs=1500, patience=25))
    training.emulator.save(folder / "stand_in_emulator.h5")
    for name, error in training.errors.items():
        print(f"held-out rms error in {name}: {error:.2g}")
