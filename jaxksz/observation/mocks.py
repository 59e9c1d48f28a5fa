"""Mock band powers, from the emulator or from a real LoReLi II spectrum."""

from typing import Any

import jax
import numpy as np

from ..checks import as_floats, enforce, on_host, within
from ..emulation.emulator import Emulator
from ..simulations import loreli
from ..simulations.prediction import DERIVED
from .bandpowers import Bandpowers
from .curves import late_template
from .setups import BAND_CENTRES, Setup, as_setup
from .surveys import Survey

A_HKSZ = 2.9  # µK² at ell = 3000


def mock(
    parameters: Any,
    *,
    survey: str | Survey = "stage4",
    setup: str | Setup = "realistic",
    emulator: Emulator | None = None,
    ell: Any = BAND_CENTRES,
    delta_ell: Any = None,
    a_hksz: Any = A_HKSZ,
    template: str = "gorce",
    key: jax.Array | None = None,
) -> Bandpowers:
    """The emulator's patchy spectrum plus the late-time template, with the survey's errors.

    With a `key` the band powers get a draw of the noise; without one they are exact.
    """
    emulator = emulator or Emulator.load()
    prediction = emulator(parameters, ell)
    truth = emulator.domain.values_of(parameters) | {"a_hksz": a_hksz, "a_bias": 1.0}
    truth |= {name: getattr(prediction, name) for name in DERIVED}
    origin = f"a mock from the emulator of: {emulator.catalogue}"
    return _observe(ell, prediction.patchy, truth, origin, survey, setup, delta_ell, template, key)


def loreli_mock(
    run: int = loreli.FIDUCIAL_RUN,
    *,
    survey: str | Survey = "stage4",
    setup: str | Setup = "realistic",
    a_hksz: Any = A_HKSZ,
    template: str = "gorce",
    key: jax.Array | None = None,
) -> Bandpowers:
    """Like `mock`, on the real spectrum of a LoReLi II run with its damping corrected."""
    ell, patchy = loreli.corrected_spectrum(run)
    truth = loreli.run_parameters(run) | {"a_hksz": a_hksz}
    if run == loreli.FIDUCIAL_RUN:
        truth["tau"] = loreli.FIDUCIAL_TAU
    origin = f"a mock on the real spectrum of LoReLi II run {run}, damping corrected"
    patchy = patchy[np.isin(ell, BAND_CENTRES)]
    return _observe(BAND_CENTRES, patchy, truth, origin, survey, setup, None, template, key)


def _observe(
    ell: Any,
    patchy: Any,
    truth: dict[str, Any],
    origin: str,
    survey: str | Survey,
    setup: str | Setup,
    delta_ell: Any,
    template: str,
    key: jax.Array | None,
) -> Bandpowers:
    survey, setup, a_hksz = (
        Survey.named(survey),
        as_setup(setup),
        on_host(as_floats(truth["a_hksz"])),
    )
    enforce([within("a_hksz", a_hksz, 0, 100)])
    d_ell = on_host(patchy) + a_hksz * late_template(ell, template)
    sigma = survey.sigma(ell, d_ell, setup=setup, delta_ell=delta_ell)
    if key is not None:
        d_ell = d_ell + sigma * on_host(jax.random.normal(key, d_ell.shape))
    return Bandpowers(
        ell,
        d_ell,
        sigma,
        truth=truth,
        origin=origin,
        survey=survey.name,
        setup=setup,
        template=template,
    )
