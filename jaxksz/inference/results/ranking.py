"""Rank the true values of a stack of mocks among their posteriors' draws."""

from functools import partial
from typing import Any

import jax
import numpy as np

from ..._core.batches import Batching
from ..._core.checks import enforce
from ...errors import InputError
from ..attempts import is_constant
from ..density import LOG_LIKELIHOOD, Density
from .calibration import DRAWS, Calibration


def calibration_of(fits: Any) -> Calibration:
    """Of all that varies, as far as it is known; and of the log-likelihood, if enough is."""
    known, draws = jax.device_get((fits.data.truth, fits.samples))
    truth = {n: known[n] for n, x in draws.items() if n in known and not is_constant(x).all()}
    if not truth:
        raise InputError("these band powers have no true values to rank")
    if (log_likelihood := _true_log_likelihood(jax.device_get(fits.density), known)) is not None:
        truth[LOG_LIKELIHOOD], draws[LOG_LIKELIHOOD] = log_likelihood, fits.log_likelihood
    flat = {name: np.asarray(draws[name]).reshape(len(fits), -1) for name in truth}
    spaced = np.linspace(0, np.prod(fits.diverging.shape[1:]) - 1, DRAWS).astype(int)
    below = {name: x[:, spaced] < truth[name][:, None] for name, x in flat.items()}
    return Calibration(
        truth=truth,
        ranks={name: x.sum(axis=1, dtype=np.int16) for name, x in below.items()},
        mean={name: x.mean(axis=1) for name, x in flat.items()},
        sigma={name: x.std(axis=1) for name, x in flat.items()},
        diagnostics=jax.device_get(fits.diagnostics),
        heading=fits.heading,
        recipe={},
    )


def _true_log_likelihood(stacked: Density, known: dict[str, Any]) -> np.ndarray | None:
    shared = jax.tree.map(lambda leaf: leaf[0], stacked.shared_parts())
    prior, own = stacked.prior, stacked.own_parts()
    needed = [*prior.sampled, *prior.guided]
    needed += [*(n for n in prior.integrated if prior.marginals[n].is_bounded)]
    derived = shared.derived if shared.needs_derived else ()
    # A mock does not keep the model's error in its spectrum, which other likelihoods may need.
    if not needed or shared.needs_spectrum or not {*needed, *derived} <= {*known}:
        return None
    truth = {name: known[name] for name in (*needed, *derived)}
    enforce(prior.domain.rules(truth | prior.fixed))
    batching, places = Batching.for_many(on_gpu=1024), np.arange(len(truth[needed[0]]))
    with jax.enable_x64(shared.bands.needs_float64 or jax.enable_x64.value):
        work = partial(batching.compiled(_log_likelihood), jax.device_put(shared))
        return batching.map(work, (own, truth), places)


def _log_likelihood(shared: Density, batch: Any) -> Any:
    return jax.vmap(lambda own, truth: shared.with_parts(own).log_likelihood(truth))(*batch)
