"""The bundled products of the library's own models, and of its 21cmFAST suite."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .._core.io import files
from ..models.emulation.training import Recipe, train
from ..models.parametric import ParametricModel
from ..models.stand_in import StandIn
from ..models.wide import WideModel
from ..physics.electrons import GorceElectrons
from ..physics.histories import PowerLawHistory
from ..physics.ksz import ELL_MAX, ELL_MIN, ksz_spectrum
from ..simulations.reconstruction import reconstruct
from .runs_21cmfast import BOX_MPC, SIDE, simulate_missing

RUNS = 8192


def late_template(folder: Path) -> None:
    ell = np.geomspace(ELL_MIN, ELL_MAX, 600)
    with jax.enable_x64():
        late = ksz_spectrum(ell, PowerLawHistory(7.0, 5.5), GorceElectrons(3.7, 0.1)).late
    metadata = {"source": "ksz_spectrum, for reionisation that ends at z = 5.5"}
    files.write(folder / "late_template.h5", "table", {"ell": ell, "d_ell": late}, metadata)


def wide_polynomials(folder: Path) -> None:
    ell = np.geomspace(ELL_MIN, ELL_MAX, 57).round()
    with jax.enable_x64():
        found: Any = ParametricModel.polynomials(WideModel(), tuple(ell.tolist()), ())
    polynomials = found.patchy.polynomials
    arrays = {f"core_{axis}": core for axis, core in enumerate(polynomials.cores)}
    arrays |= {"ell": ell, "mean": polynomials.mean}
    files.write(folder / "wide_polynomials.h5", "table", arrays, {})


def emulator(folder: Path) -> None:
    catalogue = StandIn.load().catalogue(RUNS, key=jax.random.key(0))
    recipe = Recipe(epochs=1500, patience=25, refit=False)  # these runs have no noise
    training = train(catalogue, key=jax.random.key(1), recipe=recipe)
    training.emulator.save(folder / "stand_in_emulator.h5")
    for name, error in training.errors.items():
        print(f"held-out rms error in {name}: {error:.2g}")


def suite(folder: Path, source: Path) -> None:
    """`source` holds 21cmFAST's cubes, 12 GB in all. Any that are missing are made."""
    simulate_missing(source)
    name = f"jaxksz's 21cmFAST suite, {SIDE}^3 cells in {BOX_MPC:g} Mpc, unconverged in resolution"
    design: Any = reconstruct(source / "design", name=name, progress=True).catalogue
    design.save(folder / "21cmfast_catalogue.h5")
    train(design, key=jax.random.key(0)).emulator.save(folder / "21cmfast_emulator.h5")
    for group in "seeds", "test", "fine":
        runs: Any = reconstruct(source / group, ell=design.ell, progress=True).catalogue
        dataclasses.replace(runs, k=None, p_ee=None).save(folder / f"21cmfast_{group}.h5")
