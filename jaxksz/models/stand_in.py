"""The source model under LoReLi II's conventions: our stand-in for those simulations."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._core.arrays import as_floats
from .._core.checks import all_hold, enforce, poison, replaced, within
from .._core.domain import Domain
from .._core.io import files
from .._core.module import Module
from .._core.numerics import host_generator
from ..physics.bubbles import BubbleModel
from ..physics.cosmology.emulated import planck18
from ..physics.cosmology.series import AbstractCosmology
from ..physics.cosmology.tabulated import TabulatedCosmology
from ..physics.electrons import GasBias
from ..physics.ksz import ksz_spectrum
from ..physics.optical_depth import optical_depth
from ..physics.sources import Astrophysics, SourceModel
from ..simulations import loreli
from ..simulations.catalogue import Catalogue
from ..simulations.conventions import LORELI
from ..simulations.model_error import DERIVED, ModelError
from .inheritance import announce
from .integrals import Integral, IntegralModel
from .model import Model
from .prediction import Prediction, broadcast

NAME = "jaxksz stand-in model (calibrated on 21 LoReLi II spectra; not LoReLi II itself)"
ELL = np.geomspace(500, 14500, 24)  # the range of the real spectra
MAX_RUNS = 200_000
_BATCH = 64
# rms in D_ell from ell = 1500 to 9500, on six real runs that are not public and played no part.
_FRESH_RUN_ERROR = 0.056
_K = np.geomspace(loreli.FIRST_BIN, 2.18, 10)  # the range of the real bins


class StandIn(Module):
    """Called like an `Emulator`, but solves the source model and the kSZ integral.

    It keeps the authors' conventions (volume weighting, the 97% cut, the box and its grid), since
    only those can be checked against real runs. The damping is put right.
    """

    sources: SourceModel

    @classmethod
    def load(cls) -> "StandIn":
        """With the constants calibrated on all the real runs."""
        with files.reading(files.DATA / "calibration.h5", "table") as (_, metadata):
            return cls.from_constants(metadata["constants"])

    @classmethod
    def from_constants(cls, constants: dict[str, Any]) -> "StandIn":
        own = {name: as_floats(value) for name, value in constants.items()}
        bubbles = BubbleModel(**{name: own.pop(name) for name in BubbleModel.__dataclass_fields__})
        return cls(SourceModel(**own, bubbles=bubbles))

    def __call__(self, galaxies: Any, ell: Any, *, reversed_damping: bool = False) -> Prediction:
        """The patchy `Prediction` for an `Astrophysics` or a mapping. Arrays broadcast."""
        values, ell = loreli.DOMAIN.values_of(galaxies), as_floats(ell)
        enforce(_rules(values, ell))
        with announce(self):
            return _predict(self, values, ell, reversed_damping)

    @property
    def domain(self) -> Domain:
        """LoReLi II's."""
        return loreli.DOMAIN

    def as_model(self, joint: bool = False, cosmology: Any = None) -> IntegralModel:
        """With its error against real runs. If `joint`, the late signal is its own."""
        return IntegralModel(
            Sources(stand_in=self, cosmology=cosmology, joint=joint),
            NAME,
            loreli.DOMAIN,
            (ELL[0], ELL[-1]),
            error=replaced(real_run_error(), ell=tuple(ELL.tolist())),
            # What follows the cut is then in the late signal.
            conventions=dataclasses.replace(LORELI, x_end=1.0) if joint else LORELI,
        )

    def solve(
        self,
        galaxies: Astrophysics,
        ell: Any,
        *,
        cosmology: AbstractCosmology | None = None,
        gas: GasBias | None = None,
        reversed_damping: bool = False,
    ) -> Prediction:
        """The prediction, its late signal too, with no check against the domain."""
        history, electrons = self.sources(galaxies, cosmology=cosmology, gas=gas)
        options: Any = {"k_min": loreli.FIRST_BIN, "reversed_damping": reversed_damping}
        spectrum = ksz_spectrum(ell, history, electrons, cosmology=cosmology, **options)
        early, z_mid, late = history.redshift_at(np.array([0.25, 0.5, 0.75]))
        tau = optical_depth(history, cosmology=cosmology)
        derived = dict(zip(DERIVED, (tau, z_mid, early - late), strict=True))
        return Prediction(spectrum.patchy, spectrum.late, derived, history, NAME, has_late=True)

    def catalogue(self, runs: int, *, key: jax.Array, p_ee: bool = False) -> Catalogue:
        """Runs on a scrambled Halton design over LoReLi II's domain. `p_ee` takes 15 kB a run."""
        from scipy.stats import qmc

        enforce([within("runs", runs, 1, MAX_RUNS)])
        design = qmc.Halton(len(loreli.DOMAIN.names), rng=host_generator(key)).random(runs)
        # Some runs land on the faces, where an emulator would otherwise be least accurate.
        values = loreli.DOMAIN.from_cube(np.clip(1.06 * design - 0.03, 0, 1))
        return self.catalogue_at(values, p_ee=p_ee)

    def catalogue_at(self, values: Mapping[str, Any], *, p_ee: bool = False) -> Catalogue:
        """Runs at these parameters, each an array over the runs."""
        values = loreli.DOMAIN.values_of(values)
        runs = np.broadcast(*values.values()).size
        enforce([*_rules(values, ELL), within("runs", runs, 1, MAX_RUNS)])
        values = {name: np.broadcast_to(value, runs) for name, value in values.items()}
        # Batches of one size share a compilation, so the last starts over from the first run.
        batches = np.resize(np.arange(runs), (-(-runs // _BATCH), _BATCH))

        def for_all(function: Any) -> Any:
            parts = [function(self, {n: x[rows] for n, x in values.items()}) for rows in batches]
            return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:runs], *parts)

        result = for_all(lambda model, batch: model(batch, ELL))
        return Catalogue(
            name=NAME,
            parameters=values,
            ell=ELL,
            patchy=result.patchy,
            tau=result.tau,
            z=result.history.z[0],
            x_hii=result.history.values,
            k=np.tile(_K, (runs, 1)) if p_ee else None,
            p_ee=for_all(_electrons_batch) if p_ee else None,
            domain=loreli.DOMAIN,
            real_run_error=real_run_error(),
            conventions=LORELI,
        )


class Sources(Integral):
    stand_in: StandIn
    cosmology: Any
    joint: bool = eqx.field(static=True)

    def solve(self, point: Mapping[str, Any], ell: Any, cosmology: Any, gas: Any) -> Prediction:
        galaxies = Astrophysics(**{name: point[name] for name in loreli.DOMAIN.names})
        return self.stand_in.solve(galaxies, ell, cosmology=cosmology, gas=gas)


def source_model(*, joint: bool = False, cosmology: TabulatedCosmology | None = None) -> Model:
    """`StandIn` as a `Model`, with its error against real runs.

    The arguments are those of `parametric_model`, as in `source_model(joint=True)`.
    """
    return StandIn.load().as_model(joint, cosmology)


def real_run_error() -> ModelError:
    return widened(left_out_error())


def left_out_error() -> ModelError:
    return ModelError.from_arrays(files.bundled_table("calibration"), "real_run_error")


def widened(left_out: ModelError) -> ModelError:
    """The leave-one-out error, grown to what fresh runs show.

    Refitting the 28 constants without a run does not undo having chosen the model's form with that
    run in view. In D_ell the excess is mostly one of amplitude.
    """
    fitted = (ELL >= 1500) & (ELL <= 9500)
    variance = left_out.patchy.diagonal()[fitted].mean()
    growth = max(_FRESH_RUN_ERROR**2 / variance, 1)
    return ModelError(left_out.patchy + (growth - 1) * variance, growth * left_out.derived)


def _rules(values: dict[str, Any], ell: Any) -> list:
    covered = within("ell", ell, ELL[0], ELL[-1], "the stand-in's range")
    return [*loreli.DOMAIN.rules(values), covered]


@partial(jax.jit, static_argnums=3)
def _predict(
    model: StandIn, values: dict[str, Any], ell: Any, reversed_damping: bool
) -> Prediction:
    def one(point: dict[str, Any]) -> Prediction:
        found = model.solve(Astrophysics(**point), ell, reversed_damping=reversed_damping)
        return poison(found.without_late(), all_hold(_rules(point, ell)))

    return broadcast(one, values, loreli.DOMAIN)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def _electrons_batch(model: StandIn, values: dict[str, Any]) -> jax.Array:
    history, electrons = model.sources(Astrophysics(**values))
    return electrons.power(_K, history.z, history.values, planck18())
