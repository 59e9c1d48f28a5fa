"""A suite like the paper's: the stand-in on LoReLi II's grid, with scatter from run to run."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.numerics import covariance_root, host_generator
from ..models.emulation.emulator import Emulator
from ..models.emulation.training import Recipe, train
from ..models.stand_in import StandIn, left_out_error
from ..observation.bandpowers import Bandpowers
from ..observation.mocks import catalogue_mocks
from ..simulations import loreli
from ..simulations.catalogue import Catalogue

NAME = "jaxksz stand-in model on LoReLi II's grid, with scatter added (not LoReLi II itself)"
PARAMETERS = ("log10_tau_sf", "log10_m_min", "f_esc", "tau")


class GridSuite(NamedTuple):
    """An emulator trained as the paper's was, and two sets of runs that it never saw.

    Attributes:
        rows: of the `grid` catalogue, held out from training.
        off_grid: as many runs again, whose three fitted parameters are draws of the prior.
    """

    emulator: Emulator
    grid: Catalogue
    rows: np.ndarray
    off_grid: Catalogue

    @classmethod
    def build(cls, key: jax.Array, fits: int) -> "GridSuite":
        rng, model, values = host_generator(key), StandIn.load(), loreli.loreli_grid()
        grid = _scattered(model.catalogue_at(values), rng)
        emulator, held_out, _ = train(grid, key=jax.random.fold_in(key, 1), recipe=Recipe.paper())
        rows = held_out[:fits]
        drawn = loreli.DOMAIN.from_cube(rng.random((rows.size, len(values))))
        held = {name: values[name][rows] for name in ("f_x", "r_hs")}
        return cls(emulator, grid, rows, _scattered(model.catalogue_at(drawn | held), rng))

    def mocks(self, *, on_grid: bool, **options: Any) -> Bandpowers:
        if on_grid:
            return catalogue_mocks(self.grid, self.rows, **options)
        return catalogue_mocks(self.off_grid, np.arange(len(self.off_grid)), **options)


def _scattered(runs: Catalogue, rng: np.random.Generator) -> Catalogue:
    """Each run departs from the stand-in as the 21 real runs do, by 4% in D_ell and 1.5% in tau."""
    error = left_out_error()
    in_spectrum = rng.normal(size=runs.patchy.shape) @ covariance_root(error.patchy)
    in_tau = rng.normal(0, np.asarray(error.derived)[0, 0] ** 0.5, len(runs))
    return dataclasses.replace(
        runs,
        name=NAME,
        patchy=runs.patchy * np.exp(in_spectrum),
        tau=runs.tau * np.exp(in_tau),
        real_run_error=None,
    )
