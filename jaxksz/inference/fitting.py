"""Fit band powers: sample the parameters by HMC, then draw the amplitudes given each sample."""

import math
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.special import ndtr
from scipy.stats import truncnorm

from ..checks import enforce, is_traced, within
from ..emulation import targets
from ..emulation.emulator import Emulator, network_inputs
from ..emulation.network import Ensemble
from ..errors import FitWarning, InputError
from ..observation.bandpowers import Bandpowers
from ..observation.setups import Setup
from ..physics.numerics import host_generator
from ..simulations.prediction import DERIVED
from . import hmc
from .diagnostics import Diagnostics, diagnose
from .marginal import Amplitudes, Marginal
from .posterior import Posterior
from .problem import Problem

CHAINS = 32
MAX_ESS = 1_000_000
_BLOCK_SIZE = hmc.BLOCK * CHAINS
_ACCEPTANCES = (0.85, 0.95, 0.99)  # after a divergence, start again with shorter steps
_MAX_WARM_UP_BLOCKS = 6
_PRIOR_BLOCKS = 4

Samples = dict[str, np.ndarray]


def fit(
    data: Bandpowers,
    *,
    key: jax.Array,
    emulator: Emulator | None = None,
    setup: str | Setup | None = None,
    template: str | None = None,
    fixed: Mapping[str, Any] | None = None,
    free: Iterable[str] = (),
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    ess: int = 4000,
    max_draws: int | None = None,
) -> Posterior:
    """Sample the posterior of `numpyro_model`, until it has converged.

    Args:
        emulator: by default the bundled one, which learned our stand-in for LoReLi II.
        setup: "paper" or "realistic". By default a mock's own, and otherwise "realistic".
        template: the late-time shape, "gorce" or "shaw". By default a mock's own, or "gorce".
        fixed: values at which to hold parameters, a_hksz and a_bias among them.
        free: parameters to fit that are held by default. f_x and r_hs are held at a mock's true
            values, and otherwise at the fiducial 10 and 0.
        bounds: narrower flat priors, as {name: (lower, upper)}. These parameters are free.
        ess: the effective samples wanted of the worst parameter.
        max_draws: the draws of each of the 32 chains after which to give up. By default it is
            5,000, or `ess` / 2 if that is more.

    A fit that has not converged, or cannot describe the data, says so with a `FitWarning`, in its
    summary and in its file.
    """
    max_draws = max(5000, ess // 2) if max_draws is None else max_draws
    enforce([within("ess", ess, 1, MAX_ESS), within("max_draws", max_draws, hmc.BLOCK, MAX_ESS)])
    if is_traced(key, *jax.tree.leaves(data)):
        raise InputError("fit decides when to stop, so it cannot be traced; use numpyro_model")
    problem = Problem(
        data,
        emulator=emulator,
        setup=setup,
        template=template,
        fixed=fixed,
        free=free,
        bounds=bounds,
    )
    marginal, rng = Marginal(jax.tree.map(_in_float64, problem)), host_generator(key)
    for acceptance in _ACCEPTANCES:
        samples, draws, diagnostics = _sample(
            problem, marginal, rng, acceptance, ess, max_draws // hmc.BLOCK
        )
        if not diagnostics.divergences:
            break

    chi_squared = Amplitudes(*draws.extras.T).chi_squared.min() + marginal.chi_squared_left_out
    prior_samples = _prior_samples(problem, rng)
    posterior = Posterior(
        samples=samples,
        prior_samples={name: prior_samples[name] for name in samples},
        diverging=draws.diverging.T,
        diagnostics=diagnostics,
        fixed={name: float(value) for name, value in problem.fixed.items()},
        data=data,
        setup=problem.setup,
        template=problem.template_name,
        catalogue=problem.emulator.catalogue,
        chi_squared=float(chi_squared),
    )
    for message in posterior.warnings:
        warnings.warn(message, FitWarning, stacklevel=2)
    return posterior


def _in_float64(leaf: Any) -> np.ndarray:
    return np.asarray(leaf, float)


def _sample(
    problem: Problem,
    marginal: Marginal,
    rng: np.random.Generator,
    acceptance: float,
    ess: int,
    max_blocks: int,
) -> tuple[Samples, hmc.Draws, Diagnostics]:
    """Warm up from the prior, then add blocks of draws until they suffice or one diverges."""
    potential = jax.device_put(marginal)

    def advance(chains: hmc.Chains, *, warm_up: bool) -> tuple[hmc.Chains, hmc.Draws]:
        seed = rng.integers(2**32, size=2, dtype=np.uint32)
        return hmc.advance(potential, chains, seed, acceptance, warm_up)

    start = rng.normal(size=(CHAINS, len(problem.prior.free)))
    chains = hmc.Chains.at(start, len(Amplitudes._fields))
    for _ in range(_MAX_WARM_UP_BLOCKS):
        chains, block = advance(chains, warm_up=True)
        if not np.isfinite(chains.points.potential).any():
            raise InputError("the likelihood overflows: are the band powers D_ell, in uK^2?")
        if hmc.settled(chains, block):
            break
    blocks: list[hmc.Draws] = []
    # R-hat needs a few hundred draws a chain, however few effective samples are wanted.
    wanted = max(3, math.ceil(1.3 * ess / _BLOCK_SIZE))
    while True:
        while len(blocks) < min(wanted, max_blocks):
            chains, block = advance(chains, warm_up=False)
            blocks.append(block)
        draws = jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)
        samples = _complete(problem, marginal, draws, rng)
        # With no free galaxy parameter the derived ones may be constant. Otherwise all must move.
        judged = samples
        if not problem.prior.free:
            judged = {name: x for name, x in samples.items() if np.ptp(x) != 0} or samples
        diagnostics = diagnose(judged, draws.diverging)
        frozen = diagnostics.ess_min == 0
        done = diagnostics.converged and diagnostics.ess_min >= ess
        if done or frozen or diagnostics.divergences or len(blocks) >= max_blocks:
            return samples, draws, diagnostics
        wanted = math.ceil(len(blocks) * np.clip(1.1 * ess / (diagnostics.ess_min + 1), 1.4, 4))


def _complete(
    problem: Problem, marginal: Marginal, draws: hmc.Draws, rng: np.random.Generator
) -> Samples:
    """The parameters of each draw, with amplitudes from their exact conditional distributions."""
    prior = problem.prior
    values = prior.from_cube(ndtr(draws.position.swapaxes(0, 1).astype(float)))
    samples = {name: values[name] for name in prior.domain.names if name in prior.free}
    given = Amplitudes(*draws.extras.T.astype(float))
    shift = np.zeros_like(given.centre)
    if marginal.bands.amplitude_bounds is not None:
        lower, upper = marginal.bands.amplitude_bounds
        ends = ((bound - given.centre) / given.width for bound in (lower, upper))
        standard = truncnorm.ppf(rng.random(shift.shape), *ends)
        shift = np.clip(given.centre + given.width * standard, lower, upper)
        samples["a_hksz"] = marginal.offset + shift
    if variance := problem.a_bias_sigma**2:
        spread = np.sqrt(np.maximum(variance - variance**2 * given.m_m, 0))
        samples["a_bias"] = rng.normal(1 + variance * (given.m_r - shift * given.m_t), spread)
    return samples | _derived(problem, values, shift.shape, rng)


def _derived(
    problem: Problem, values: dict[str, Any], shape: tuple[int, ...], rng: np.random.Generator
) -> Samples:
    """tau, the midpoint and the duration, each with a draw of the model's error."""
    emulator = problem.emulator
    inputs = network_inputs(emulator.domain, values)
    inputs = np.broadcast_to(inputs, (*shape, len(emulator.domain.names)))
    blocks = inputs.reshape(-1, _BLOCK_SIZE, inputs.shape[-1])
    derived = np.concatenate([_emulate(emulator.ensemble, b, emulator.levels) for b in blocks])
    derived = derived * np.exp(rng.normal(size=derived.shape) @ problem.derived_error_root.T)
    return dict(zip(DERIVED, derived.T.reshape(-1, *shape), strict=True))


@partial(jax.jit, static_argnums=2)
def _emulate(ensemble: Ensemble, inputs: Any, levels: tuple[float, ...]) -> Any:
    return targets.decode(ensemble.mean(inputs), levels)[1]


def _prior_samples(problem: Problem, rng: np.random.Generator) -> Samples:
    prior, count = problem.prior, _PRIOR_BLOCKS * _BLOCK_SIZE
    samples = prior.draw(count, rng)
    return samples | {
        "a_hksz": rng.uniform(*prior.bounds["a_hksz"], count),
        "a_bias": rng.normal(1, problem.a_bias_sigma, count),
        **_derived(problem, prior.fixed | samples, (count,), rng),
    }
