"""One attempt at a fit: a start, a warm-up and a fixed number of draws, and the verdict on them.

A fit that fails goes on to a harder attempt, with shorter steps and more transitions between its
draws. So every fit ends with as many draws as the others.
"""

import dataclasses
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.flatten_util import ravel_pytree
from jaxtyping import Array
from numpyro.infer.util import log_density

from .._core.checks import enforce, within
from .._core.numerics import namespace
from ..models.model import EmulatorModel
from ..samplers.diagnostics import MAX_R_HAT, MIN_ESS, Diagnostics, diagnose
from ..samplers.ensemble import EnsembleKernel, State, chosen, exponentials
from ..samplers.manifold import ManifoldHMC
from ..samplers.modes import MAX_CANDIDATES
from ..samplers.pooled import PooledHMC
from .density import CHI_SQUARED, DISCREPANCY, LOG_LIKELIHOOD, Density
from .model import model
from .problem import Problem

BLOCK = 100  # draws from one call of the compiled program, so that `ess` does not change it
MAX_ESS = 1_000_000
FEW_CHAINS = 4  # for each of many fits, since every chain needs its own warm-up
_MAX_STEPS = 128
_STARTS = 24  # draws of the prior for each chain to start from. Thin modes need a whole block

_CHECKED_DRAWS = 300
_ACCEPTANCE = 0.92
_SHORT_STEP = 0.15  # in units of the posterior's width
_GUIDED_STEP = 0.2  # with longer ones, spectral indices make trajectories diverge in the tails
_HOPELESS = 1000.0  # a chi-squared, beyond ten for each datum, that more sampling will not mend


@dataclasses.dataclass(frozen=True)
class Effort:
    """Each fit has `chains`, which keep `blocks` of draws and give up at `max_draws` transitions.

    `first_steps` caps the first attempt's leapfrog steps, and doubles with each attempt.
    """

    chains: int
    blocks: int
    ess: int
    max_draws: int
    first_steps: int
    thin: bool
    data_count: int
    longest_step: float

    @classmethod
    def of(
        cls, problem: Problem, density: Density, chains: int, ess: int, max_draws: Any
    ) -> "Effort":
        enforce([within("ess", ess, 1, MAX_ESS)])
        emulated = isinstance(problem.model, EmulatorModel)
        # R-hat needs a few hundred draws a chain, however few effective samples are wanted.
        fewest, draws_each = (3, 1.8) if emulated else (4, 4.0 if problem.is_cheap else 2.0)
        blocks = max(fewest, math.ceil(draws_each * ess / (chains * BLOCK)))
        max_draws = 16 * blocks * BLOCK if max_draws is None else max_draws
        enforce([within("max_draws", max_draws, BLOCK, MAX_ESS)])
        # Fits of a few chains run together, and wait for the longest trajectory among them.
        steps = min(max(density.dimensions, 3), 5) if emulated and chains == FEW_CHAINS else 16
        thin = problem.may_be_thin and bool(density.prior.sampled)
        lengths = min(blocks, int(max_draws) // BLOCK), int(ess), int(max_draws), steps
        return cls(
            chains, *lengths, thin, problem.count, _GUIDED_STEP if density.prior.guided else 1
        )

    @property
    def attempts(self) -> int:
        return (self.max_draws // (self.blocks * BLOCK)).bit_length()


class Chains(NamedTuple):
    position: Any
    tuning: Any

    @classmethod
    def unstarted(cls, fits: int, dim: int, effort: Effort) -> "Chains":
        tuning = _kernel(None, effort.thin, None).untuned(effort.chains, dim)
        tuning = tuning._replace(log_step_limit=tuning.log_step_limit + np.log(effort.longest_step))
        one = cls(np.zeros((effort.chains, dim)), tuning)
        return jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf, float)[None], fits, 0), one)


class Stage(NamedTuple):
    """What one call does. It either finds starting points, warms up or draws.

    One transition in `jump_every` proposes a draw of the prior. At the start, they all do.
    """

    stream: Any
    jump_every: Any
    warm_up: Any
    moves: Any
    draws: Any
    thinning: Any
    max_steps: Any
    candidates: Any


class Verdict(NamedTuple):
    """Draws are (fit, chain, draw). `doublings` of the thinning are zero for a finished fit."""

    samples: dict[str, Any]
    diverging: Any
    diagnostics: Diagnostics
    chi_squared: Any
    p_value: Any
    doublings: Any


def _kernel(density: Any, thin: bool, stage: Any) -> EnsembleKernel:
    @jax.jit  # so that it is traced once
    def potential(position: Array) -> Any:
        log_posterior, sites = log_density(
            model, (density,), {"thin": thin}, {"position": position}
        )
        solution = sites["solution"]["value"]
        return -log_posterior, (sites["residuals"]["value"], solution) if thin else solution

    options = {"potential_fn": potential, "max_steps": stage and stage.max_steps}
    if thin:
        return ManifoldHMC(candidates=stage and stage.candidates, **options)
    return PooledHMC(target_accept_prob=_ACCEPTANCE, dense_mass=True, has_aux=True, **options)


def _block(thin: bool, density: Density, stage: Stage, chains: Chains, seed: Array) -> Any:
    """For one fit: the chains, their draws as (chain, draw), and which of those diverged."""
    (count, dim), spare = chains.position.shape, sum(density.normals) - density.latent
    kernel = _kernel(density, thin, stage)

    def key(number: Any) -> Array:
        """Neighbouring Threefry keys give independent streams."""
        stream = jnp.array([stage.stream + number, 0]).astype(np.uint32)
        return jax.random.wrap_key_data(seed + stream, impl="threefry2x32")

    def record(state: State, divergences: Array) -> Any:
        return state.z, state.points.extras, divergences

    unmoved = kernel.init(key(0)[None], stage.warm_up, chains.position)
    unmoved, none = unmoved._replace(adapt_state=chains.tuning), jnp.zeros(count)
    row, unravel = ravel_pytree(record(unmoved, none))

    def run(number: Any, carried: Any) -> Any:
        """Transitions for one block, and one before them, which at first evaluates the chains."""
        normals = jax.random.normal(key(number + 1), (carried[1].size,)).reshape(carried[1].shape)

        def transition(index: Any, carried: Any) -> Any:
            state, divergences, rows = carried
            noise, jumping = normals[index, :, : dim + 2], (index + 1) % stage.jump_every == 0
            elsewhere = partial(kernel.moved_to, unmoved, noise[:, :dim])
            moved = kernel.step(jax.lax.cond(jumping, elsewhere, lambda: state), noise)
            jumped = partial(_after_jump, state, moved, exponentials(noise[:, dim:]))
            state = jax.lax.cond(jumping, jumped, lambda: moved)
            divergences += state.diverging
            place = jnp.maximum(number * BLOCK + index - 1, 0) // stage.thinning
            row = ravel_pytree(record(state, divergences))[0]
            return state, divergences, jax.lax.dynamic_update_index_in_dim(rows, row, place, 0)

        return jax.lax.fori_loop(0, stage.moves + 1, transition, carried[0]), normals

    rows, normals = (
        jnp.zeros((BLOCK, row.size)),
        jnp.zeros((BLOCK + 1, count, dim + 2 + spare)),
    )
    (state, _, rows), normals = jax.lax.fori_loop(
        0, stage.thinning, run, ((unmoved, none, rows), normals)
    )
    positions, solutions, divergences = jax.vmap(unravel)(rows)

    def complete() -> Any:
        points = positions, solutions, normals[1:, :, dim + 2 :]
        return jax.lax.map(lambda own: jax.vmap(density.completed)(*own), points, batch_size=10)

    names = *density.prior.marginals, *density.derived, *density.extras
    names += LOG_LIKELIHOOD, CHI_SQUARED, DISCREPANCY
    draws = jax.lax.cond(stage.draws, complete, lambda: dict.fromkeys(names, divergences))
    diverged = jnp.diff(divergences, axis=0, prepend=0) > 0
    return Chains(state.z, state.adapt_state), jax.tree.map(jnp.transpose, (draws, diverged))


def _after_jump(state: State, proposed: State, allowance: Array) -> State:
    """Metropolis's test of a draw of the prior. A chain that is nowhere yet takes any."""
    old, new = (s.points.potential - jnp.sum(s.z**2, axis=1) / 2 for s in (state, proposed))
    accepted = (new - old < allowance) | (state.i == 0) | ~jnp.isfinite(old)
    z, points = chosen(accepted, (proposed.z, proposed.points), (state.z, state.points))
    return state._replace(i=state.i + 1, z=z, points=points, diverging=proposed.diverging)


def _advance(thin: bool, shared: Any, own: Any) -> Any:
    """`_block` for a few fits. Each leaf of the density is in `shared`, or else in `own`."""
    (common, stage), (rest, chains, seeds) = shared, own

    def one(rest: Any, chains: Chains, seed: Array) -> Any:
        return _block(thin, common(rest), stage, chains, seed)

    return jax.vmap(one)(rest, chains, seeds)


ADVANCE = {thin: partial(_advance, thin) for thin in (False, True)}


def stages(effort: Effort, number: Any) -> Stage:
    """Those of this attempt, on a first axis: the start, the warm-up and each block of draws."""
    xp, block = namespace(number), np.arange(-2, effort.blocks)
    # A fit that is slow to converge may have several modes. The other kernel jumps by itself.
    jumps = (block >= 0) & (number >= 2) & (not effort.thin)
    thinning = 2 ** xp.maximum((number - (block == -1)) * (block > -2), 0)
    return Stage(
        stream=(number << 26) + (block + 2) * (2**number + 1),
        jump_every=xp.where((block == -2) & (number == 0), 1, xp.where(jumps, 4, 2 * BLOCK)),
        warm_up=BLOCK * thinning * (block == -1),
        moves=xp.where(block > -2, BLOCK, (BLOCK if effort.thin else _STARTS) * (number == 0)),
        draws=block >= 0,
        thinning=thinning,
        max_steps=xp.minimum(effort.first_steps * 2**number, _MAX_STEPS) + 0 * block,
        candidates=xp.minimum(32 * 3 ** xp.minimum(number, 3), MAX_CANDIDATES) + 0 * block,
    )


def judge(effort: Effort, derived: tuple[str, ...], _: Any, found: Any) -> Verdict:
    """In NumPy or in JAX. It does not matter if a `derived` number is constant.

    `found` is the draws and the divergences, each as (fit, block, chain, draw).
    """
    xp = namespace(found[1])
    draws, diverged = jax.tree.map(
        lambda x: x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1), found
    )
    samples = {name: x for name, x in draws.items() if name not in (CHI_SQUARED, DISCREPANCY)}
    judged = {name: x for name, x in samples.items() if name != LOG_LIKELIHOOD}
    other = next((x for name, x in judged.items() if name not in derived), None)
    for name in derived if other is not None else ():
        judged[name] = xp.where(is_constant(judged[name])[:, None, None], other, judged[name])
    ess, r_hat, _ = diagnostics = diagnose(judged.values(), diverged)

    misfit = draws[CHI_SQUARED].min(axis=1)
    early, best = misfit[:, : BLOCK // 2].min(axis=1), misfit.min(axis=1)
    hopeless = (best > _HOPELESS + 10 * effort.data_count) & (best > 0.99 * early)
    done = diagnostics.converged & (ess >= effort.ess) | (ess == 0) | hopeless
    far_off = (ess < max(effort.ess, MIN_ESS) / 2) | (r_hat > 1 + 4 * (MAX_R_HAT - 1))
    p_value = _predictive_p_value(draws[DISCREPANCY], effort.data_count)
    return Verdict(samples, diverged, diagnostics, best, p_value, xp.where(done, 0, 1 + far_off))


def _predictive_p_value(chi_squared: Any, count: int) -> Any:
    """The chance that new data from the posterior have a higher chi-squared (Gelman et al. 1996).

    At each draw theirs has `count` degrees of freedom, so none need be simulated.
    """
    xp, flat = namespace(chi_squared), chi_squared.reshape(len(chi_squared), -1)
    tail = (scipy.special if xp is np else jax.scipy.special).gammaincc
    some = flat[:, :: max(flat.shape[1] // _CHECKED_DRAWS, 1)]
    return tail(count / 2, xp.maximum(some, 0) / 2).mean(axis=1)


def is_constant(draws: Any) -> Any:
    """Over the last two axes, to within rounding."""
    low, high = draws.min(axis=(-2, -1)), draws.max(axis=(-2, -1))
    return high - low <= 1e-5 * abs(high)


def shortened(chains: Chains, verdict: Verdict) -> Chains:
    """For the next attempt. A warm-up can miss the narrow places where chains stick or diverge."""
    xp, tuning = namespace(chains.position), chains.tuning
    found = verdict.diagnostics
    shrink = xp.log(xp.where(found.divergences > 0, 0.4, xp.where(found.converged, 1, 0.8)))
    limit = xp.maximum(tuning.log_step, np.log(_SHORT_STEP)) + shrink
    return chains._replace(tuning=tuning._replace(log_step_limit=limit))
