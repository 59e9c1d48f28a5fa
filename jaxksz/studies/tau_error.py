"""Whether the paper's sigma(tau) = 0.0012 survives realistic noise and a free cosmology."""

import dataclasses
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxksz as jk

from ..observation.setups import SETUPS
from ..simulations import loreli
from .study import Study

_X_RAYS = ["f_x", "r_hs"]


def cases() -> dict[str, dict[str, Any]]:
    """Those that hold the cosmology use the emulator; the others, the model that it learned."""
    optimistic: dict[str, Any] = {"setup": "optimistic"}
    with_planck = {"model": "sources", "free": _X_RAYS, "measurements": "planck-lcdm"}
    curve = dataclasses.replace(jk.Survey.named("s4-wide-ilc"), f_sky=0.6)  # the paper's fraction
    found: dict[str, dict[str, Any]] = {
        "the paper's set-up": {"setup": "paper"},
        "optimistic": optimistic,
        "optimistic, X-rays free": optimistic | {"free": _X_RAYS},
        "optimistic, and cosmology with Planck": optimistic | with_planck,
        "optimistic, S4 wide ILC": optimistic | {"survey": curve},
        "late shape marginalised": {
            "setup": dataclasses.replace(SETUPS["realistic"], channels=False)
        },
        "foregrounds marginalised": {
            "setup": dataclasses.replace(SETUPS["realistic"], late_shape_error=0)
        },
        "realistic": {},
        "realistic, SO": {"survey": "so-lat"},
    }
    return found | {"the prior alone": {"survey": jk.Survey(1e-12, 0, 0)}}


def run(key: jax.Array, *, mocks: int = 200) -> Study:
    """The mean width over noise-free mocks that fill the prior, as the paper takes it."""
    points = {name: x[1 : mocks + 1] for name, x in loreli.DOMAIN.filled().items()}
    forecasts, sampled, warnings = {}, {}, []
    for name, case in cases().items():
        fisher = jax.jit(jax.vmap(partial(jk.fisher, **case)))(points)
        sigma, share = (float(np.mean(x["tau"])) for x in (fisher.sigma, fisher.prior_share))
        forecasts[name] = {"sigma": sigma, "the prior's share, %": 100 * share}
        if "model" not in case:  # through the source model, each fit takes a minute
            of_mock = {what: case.pop(what) for what in ("setup", "survey") if what in case}
            fits = jk.fit_many(jk.mock(points, **of_mock), key=key, **case)
            warnings += [f"{name}: {warning}" for warning in fits.warnings]
            width = float(fits.summary(paper_statistics=False)["tau"].sigma.mean())
            sampled[name] = {"sigma": width, "Fisher / HMC": sigma / width}
    heading = [
        f"Model: {jk.Emulator.load().catalogue}",
        f"Means over {mocks} mocks; Stage IV+, unless another survey is named",
    ]
    return Study(heading, {"tau, by Fisher": forecasts, "tau, by HMC": sampled}, warnings)
