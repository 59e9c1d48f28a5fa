"""Hamiltonian Monte Carlo on chains that move in step and share their tuning.

All chains take the same number of leapfrog steps, so each step is one batched evaluation. Pooling
them tunes the step size and a dense metric within a hundred transitions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..physics.numerics import matmul

BLOCK = 100  # transitions a call
_MAX_STEPS = 128
_DIVERGENT_ENERGY = 1000.0
_STRANDED = 20.0  # in log density below the best chain, plus one for each dimension
_REACH = 10.0  # the prior is a standard normal, with no mass to speak of past this
_GOLDEN = (5**0.5 - 1) / 2

Potential = Callable[[Array], tuple[Array, Array]]
"""From a position to minus its log density, and a vector to be kept with each draw."""


class Points(NamedTuple):
    position: Float[Any, "chain dim"]
    potential: Float[Any, " chain"]
    gradient: Float[Any, "chain dim"]
    extras: Float[Any, "chain extra"]


class Chains(NamedTuple):
    points: Points
    covariance: Float[Any, "dim dim"]
    log_step: Float[Any, ""]

    @classmethod
    def at(cls, position: np.ndarray, extras: int) -> "Chains":
        """The first transition stays put and fills in the potential, so none is compiled here."""
        count, dim = position.shape
        unknown = np.full(count, np.inf), np.zeros((count, dim)), np.zeros((count, extras))
        return jax.device_put(cls(Points(position, *unknown), np.eye(dim), np.log(0.1)))


class Draws(NamedTuple):
    position: Float[Any, "draw chain dim"]
    extras: Float[Any, "draw chain extra"]
    diverging: Bool[Any, "draw chain"]


@jax.jit
def advance(
    potential: Potential, chains: Chains, seed: Any, acceptance: Any, warm_up: Any
) -> tuple[Chains, Draws]:
    """One block of transitions. `potential` is a pytree, so new data compile nothing.

    `seed` is two uint32. With `warm_up` true the block tunes towards the given `acceptance`, and
    its draws are not valid.
    """
    count, dim = chains.points.position.shape
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    noise = jax.random.normal(key, (BLOCK, count, dim + 2), chains.log_step.dtype)
    # Half the squared length of a 2-D normal is -ln(uniform), so one generator call serves both.
    allowances = (noise[..., -1] ** 2 + noise[..., -2] ** 2) / 2

    def transition(chains: Chains, inputs: Any) -> tuple[Chains, Draws]:
        index, momentum, allowance = inputs
        # About a quarter period of a whitened Gaussian, and varied so that nothing resonates.
        length = np.pi / 2 * (0.6 + (index * _GOLDEN) % 1)
        steps = jnp.clip(jnp.ceil(length * jnp.exp(-chains.log_step)), 1, _MAX_STEPS)
        step = jnp.minimum(length / steps, jnp.exp(chains.log_step))
        step = jnp.where(jnp.isinf(chains.points.potential).all(), 0, step)
        proposal, excess = _trajectory(potential, chains, momentum, step, steps.astype(int))
        # Early on, a steep slope can fling a chain far out, from where it returns slowly.
        cost = jnp.where((abs(proposal.position) < _REACH).all(axis=1), excess, jnp.inf)
        points = jax.tree.map(
            lambda new, old: jnp.where(cost < allowance, new.T, old.T).T, proposal, chains.points
        )
        surplus = jnp.mean(jnp.exp(-jnp.maximum(cost, 0))) - acceptance
        chains = chains._replace(points=points)
        chains = jax.lax.cond(warm_up, _tune, lambda same, *_: same, chains, index, surplus)
        return chains, Draws(points.position, points.extras, excess > _DIVERGENT_ENERGY)

    index = np.arange(BLOCK, dtype=noise.dtype)
    return jax.lax.scan(transition, chains, (index, noise[..., :dim], allowances))


def settled(chains: Chains, warm_up: Draws) -> bool:
    """Whether the chains had found the posterior early in this block, so that its tuning holds."""
    position = np.asarray(warm_up.position, float)
    offsets = position[BLOCK // 3 :] - position[-BLOCK // 4 :].mean(axis=(0, 1))
    precision = np.linalg.inv(np.asarray(chains.covariance, float))
    distance = np.sum(offsets @ precision * offsets, axis=-1).mean(axis=1)
    return bool(np.all(abs(distance - len(precision)) <= 0.5 * len(precision) + 1.5))


def _trajectory(
    potential: Potential, chains: Chains, momentum: Array, step: Array, steps: Array
) -> tuple[Points, Array]:
    """Where the leapfrog integrator takes each chain, and the energy that it gains on the way."""
    evaluate = jax.vmap(jax.value_and_grad(potential, has_aux=True))
    stride = step * jnp.linalg.cholesky(chains.covariance)  # the momenta are whitened

    def leapfrog(_: Array, state: tuple[Points, Array]) -> tuple[Points, Array]:
        points, momentum = state
        momentum -= matmul(points.gradient, stride) / 2
        position = points.position + matmul(momentum, stride.T)
        (energy, extras), gradient = evaluate(position)
        return Points(position, energy, gradient, extras), momentum - matmul(gradient, stride) / 2

    end, final = jax.lax.fori_loop(0, steps, leapfrog, (chains.points, momentum))
    excess = end.potential - chains.points.potential + jnp.sum(final**2 - momentum**2, axis=1) / 2
    return end, jnp.where(jnp.isnan(excess), jnp.inf, excess)


def _tune(chains: Chains, index: Array, surplus: Array) -> Chains:
    """Fast at first and then settling, so that the approach to the posterior is forgotten."""
    count, dim = chains.points.position.shape
    # Halfway, chains stuck in a mode of no weight join the best one.
    potential = chains.points.potential
    best = jnp.argmin(potential)
    stranded = (index == BLOCK // 2) & (potential > potential[best] + _STRANDED + dim)
    source = jnp.where(stranded, best, np.arange(count))
    points = jax.tree.map(lambda array: array[source], chains.points)

    offsets = points.position - points.position.mean(axis=0)
    spread = matmul(offsets.T, offsets) / (count - 1) + 1e-8 * np.eye(dim)
    share = jnp.where(index < 0.7 * BLOCK, 0.2, 0.06)
    covariance = chains.covariance + share * (spread - chains.covariance)
    log_step = chains.log_step + 5 * share * surplus
    return Chains(points, covariance, jnp.minimum(log_step, 0.0))
