"""One parameter's prior: flat, or any NumPyro distribution, within a range."""

from collections.abc import Iterator
from itertools import chain
from numbers import Number
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special

from ..._core.checks import is_traced, replaced
from ..._core.design import probes
from ..._core.module import Module
from ..._core.numerics import namespace
from ..._core.static import ByContent
from ...errors import InputError
from ...likelihoods.truncated import normal_share

_WEAK = 1e-4  # a Gaussian 100 times wider than a flat prior keeps uninformative data finite
_TRUNCATED = (
    dist.LeftTruncatedDistribution
    | dist.RightTruncatedDistribution
    | dist.TwoSidedTruncatedDistribution
)


def support_of(name: str, density: Any) -> tuple[float, float]:
    if not isinstance(density, dist.Distribution):
        kind = type(density).__name__
        raise InputError(f"the prior of {name} must be a NumPyro distribution, not {kind}")
    if density.shape() or density.support.is_discrete or isinstance(density, dist.ImproperUniform):
        raise InputError(f"the prior of {name} must be proper, and over one continuous number")
    if is_traced(*jax.tree.leaves(density)):
        raise InputError(f"the prior of {name} must be concrete: make it outside of jit or vmap")
    ends = ("lower_bound", -np.inf), ("upper_bound", np.inf)
    lower, upper = (float(getattr(density.support, *end)) for end in ends)
    return lower, upper


class Known(ByContent):
    """A NumPyro distribution, as a constant. As a pytree, its order changes with each process."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution

    def _content(self) -> tuple[np.ndarray, ...]:
        return tuple(_numbers(self.distribution))


def _numbers(part: Any) -> Iterator[np.ndarray]:
    yield np.array(type(part).__name__)
    if isinstance(part, jax.Array | np.ndarray | Number):
        yield np.asarray(part, float)
    elif isinstance(part, list | tuple):
        yield from chain.from_iterable(map(_numbers, part))
    else:
        fields = sorted(getattr(part, "__dict__", {}).items())
        yield from _numbers([value for name, value in fields if name != "_inv"])


class Marginal(Module):
    """`density` cut to a range. If it is None the prior is flat, in the logarithm if `log`.

    The sampler's coordinate is scaled by `width` and moved by `centre`, to suit the density.
    """

    lower: Any
    upper: Any
    known: Known | None = eqx.field(static=True)
    log: bool = eqx.field(static=True)
    ends: tuple[bool, bool] = eqx.field(static=True)
    """Whether each is finite."""
    in_a_tail: bool = eqx.field(static=True, default=False)
    """Whether the range holds too little of a Gaussian for its quantiles to be precise."""
    centre: Any = 0.0
    width: Any = 1.0

    @classmethod
    def of(cls, name: str, lower: Any, upper: Any, log: bool, density: Any) -> "Marginal":
        if density is None:
            return cls(lower, upper, None, log, (True, True))
        support = support_of(name, density)
        lower, upper = max(float(lower), support[0]), min(float(upper), support[1])
        if not lower < upper:
            raise InputError(f"the prior of {name} has no mass in the range that it may take")
        if type(density) in (dist.Uniform, dist.LogUniform):
            return cls(lower, upper, None, type(density) is dist.LogUniform, (True, True))
        if isinstance(density, _TRUNCATED):  # its ends are now in the range
            density = density.base_dist
        own = cls(lower, upper, Known(density), log, (lower > -np.inf, upper < np.inf))
        if type(density) is dist.Normal:
            ends = scipy.special.ndtr(
                (np.array([lower, upper]) - float(density.loc)) / float(density.scale)
            )
            own = replaced(own, in_a_tail=bool(np.ptp(ends) < 0.01))
        if own.is_unbounded and own.is_conjugate:
            return replaced(own, centre=density.loc, width=density.scale)
        with jax.core.eval_context():  # or a user's `jit` would trace it
            draws, log_weight = jax.device_get(own.from_uniform(probes(1)[:, 0]))
        log_weight = log_weight + 0 * draws
        if not np.isfinite(log_weight.max()):
            raise InputError(f"the prior of {name} has no mass in the range that it may take")
        weights = np.exp(log_weight - log_weight.max())
        low, high = own._coordinate(
            np.quantile(draws, [0.16, 0.84], weights=weights, method="inverted_cdf")
        )
        return replaced(own, centre=(low + high) / 2, width=max((high - low) / 2, 1e-30))

    def __str__(self) -> str:
        traced = is_traced(self.lower, self.upper)
        ends = "" if traced or self.is_unbounded else f" from {self.lower:g} to {self.upper:g}"
        if self.density is None:
            return "flat" + " in its logarithm" * self.log + ends
        if type(self.density) is dist.Normal:
            return f"{float(self.density.loc):g} +- {float(self.density.scale):g}{ends}"
        return type(self.density).__name__ + ends

    @property
    def density(self) -> Any:
        return self.known and self.known.distribution

    @property
    def is_bounded(self) -> bool:
        return all(self.ends)

    @property
    def is_unbounded(self) -> bool:
        return not any(self.ends)

    @property
    def is_conjugate(self) -> bool:
        """Whether a Gaussian likelihood leaves it Gaussian, within its range."""
        return type(self.density) is dist.Normal or (self.density is None and not self.log)

    def as_gaussian(self) -> tuple[Any, Any, float]:
        """A centre, a scale, and the precision in units of that scale."""
        if self.density is None:
            return (self.lower + self.upper) / 2, self.upper - self.lower, _WEAK
        return self.density.loc, self.density.scale, 1.0

    def to_axis(self, value: Any) -> Any:
        return namespace(value).log(value) if self.log else value

    def evenly(self, share: Any) -> Any:
        """The value that is this share of the way through the range."""
        lower, upper = self.to_axis(self.lower), self.to_axis(self.upper)
        along = lower + (upper - lower) * share
        return namespace(along).exp(along) if self.log else along

    def _coordinate(self, value: np.ndarray) -> np.ndarray:
        if self.is_bounded:
            lower, upper, along = map(self.to_axis, (self.lower, self.upper, value))
            return scipy.special.ndtri(np.clip((along - lower) / (upper - lower), 1e-6, 1 - 1e-6))
        return value if self.is_unbounded else np.log(abs(value - self._edge))

    @property
    def _edge(self) -> Any:
        return self.lower if self.ends[0] else self.upper

    def over_flat(self, value: Any) -> Any:
        """The logarithm of the density over a flat one, up to a constant."""
        if self.density is None:
            return 0.0
        # Rounding can put a value on an end, where some densities are infinite.
        margin = 1e-7 * (self.upper - self.lower) if self.is_bounded else 0
        value = jnp.clip(value, self.lower + margin, self.upper - margin)
        return self.density.log_prob(value) + (jnp.log(value) if self.log else 0)

    def from_normal(self, normal: Any) -> tuple[Any, Any]:
        """A value, and its log weight."""
        if self.density is None:
            return self.evenly(normal_share(normal)), 0.0
        value = along = self.centre + self.width * normal
        log_slope = 0.0
        if self.is_bounded:
            value, log_slope = self.evenly(normal_share(along)), -(along**2) / 2
        elif not self.is_unbounded:
            value, log_slope = self._edge + (1 if self.ends[0] else -1) * jnp.exp(along), along
        return value, self.over_flat(value) + log_slope + normal**2 / 2

    def from_uniform(self, share: Any, key: Any = None, stream: int = 0) -> tuple[Any, Any]:
        """Values, and their log weights. Without a `key` they are always the same."""
        if self.density is None:
            return self.evenly(share), 0.0
        if type(self.density) is dist.Normal and not self.in_a_tail:
            xp, loc, scale = (
                namespace(share, self.lower),
                float(self.density.loc),
                float(self.density.scale),
            )
            special = scipy.special if xp is np else jax.scipy.special
            low, high = (special.ndtr((end - loc) / scale) for end in (self.lower, self.upper))
            deviate = special.ndtri((low + (high - low) * share).clip(1e-7, 1 - 1e-7))
            return xp.clip(loc + scale * deviate, self.lower, self.upper), 0.0
        key = jax.random.fold_in(jax.random.key(0) if key is None else key, stream)
        value = self.density.sample(key, share.shape)
        inside = (value >= self.lower) & (value <= self.upper)
        if not self.is_bounded:
            return value, jnp.where(inside, 0.0, -np.inf)
        # Half are flat, for a density that is wide, and half are its own, for one that is narrow.
        flat = share < 0.5
        value = jnp.where(flat | ~inside, self.evenly(2 * share % 1), value)
        log_range = jnp.log(self.to_axis(self.upper) - self.to_axis(self.lower))
        log_weight = jax.nn.log_sigmoid(self.over_flat(value) + log_range) - log_range
        return value, jnp.where(flat | inside, log_weight, -np.inf)
