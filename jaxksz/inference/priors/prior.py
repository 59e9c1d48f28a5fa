"""The prior over a model's domain and the likelihoods' nuisances."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from ..._core.arrays import on_host, parameter
from ..._core.checks import Rule, choose, enforce, finite, replaced, within
from ..._core.design import probes
from ..._core.domain import Domain
from ..._core.module import Module
from ..._core.numerics import namespace
from ...errors import InputError
from ...likelihoods.bands import Amplitudes
from .marginals import Marginal, support_of

_GAP_CHECKS = 2**18
# A prior can be put anywhere in these ranges, though by default it is narrower.
_ALLOWED = {"a_hksz": (0.0, 100.0), "a_bias": (0.1, 10.0)}


class Prior(Module):
    """The product of the `marginals`, cut by the domain's strip and gaps.

    `sampled` is in the order of drawing, in which the parameter across a strip comes after its
    partner. The other free parameters are amplitudes, and are `integrated` out, or are sampled
    about their best fit, and so `guided`. In a stack of fits, each can have its own `fixed` values.
    """

    fixed: dict[str, Any]
    marginals: dict[str, Marginal]
    domain: Domain = eqx.field(static=True)
    sampled: tuple[str, ...] = eqx.field(static=True)
    integrated: tuple[str, ...] = eqx.field(static=True, default=())
    guided: tuple[str, ...] = eqx.field(static=True, default=())

    @classmethod
    def over(
        cls,
        domain: Domain,
        nuisances: Mapping[str, Any],
        *,
        fixed: Mapping[str, Any],
        free: Iterable[str],
        bounds: Mapping[str, tuple[Any, Any]],
        priors: Mapping[str, Any],
        truth: Mapping[str, Any],
    ) -> "Prior":
        """Parameters that the domain holds stay at their `truth`, unless told otherwise."""
        freed, names = {*free, *bounds, *priors}, (*domain.names, *nuisances)
        for name in (*fixed, *freed):
            choose("parameter", name, dict.fromkeys(names))
        if both := freed & {*fixed}:
            raise InputError(f"{both.pop()} cannot be both fixed and free")
        held = {name: truth.get(name, x) for name, x in domain.held.items() if name not in freed}
        held = {name: on_host(parameter(name, x)) for name, x in (held | dict(fixed)).items()}

        def allows(name: str, value: Any) -> list[Rule]:
            if name in domain.names:
                return [domain[name].contains(value)]
            ends = _ALLOWED.get(name) or support_of(name, priors.get(name, nuisances[name]))
            return [finite(name, value), within(name, value, *ends)]

        enforce(rule for name, value in held.items() for rule in allows(name, value))
        marginals = {}
        for name in (name for name in names if name not in held):
            density, log = priors.get(name, nuisances.get(name)), False
            ends: Any = _ALLOWED["a_hksz"] if name == "a_hksz" else (-np.inf, np.inf)
            if name in domain.names:
                ends, log = (domain[name].lower, domain[name].upper), domain[name].log
            if name in bounds:
                if (ends := on_host(parameter(name, bounds[name]))).shape != (2,):
                    raise InputError(f"{name} needs two bounds; got {bounds[name]}")
                enforce(
                    [
                        *allows(name, ends),
                        Rule(ends[0] < ends[1], f"the bounds on {name} must rise"),
                    ]
                )
                density = None if name == "a_hksz" and name not in priors else density
            marginals[name] = Marginal.of(name, ends[0], ends[1], log, density)
        last = domain.strip and domain.strip.name
        prior = cls(held, marginals, domain, tuple(sorted(marginals, key=lambda n: n == last)))
        prior._check_strip()
        prior._check_gaps()
        return prior

    def _check_strip(self) -> None:
        if (strip := self.domain.strip) is None:
            return
        if strip.name in self.fixed and strip.partner in self.fixed:
            enforce([strip.contains(self.fixed)])
            return
        first = strip.name if strip.partner in self.fixed else strip.partner
        lower, upper = self.interval(first, self.fixed)
        message = f"no values of {strip.name} and {strip.partner} are left in the strip, {strip}"
        enforce([Rule(lower < upper, message)])

    def _check_gaps(self) -> None:
        if self.domain.gaps:
            # A first axis of probes, against which any stack of fixed values broadcasts.
            fits = max(map(np.size, self.fixed.values()), default=1)
            cube = probes(max(len(self.sampled), 1))[: max(_GAP_CHECKS // fits, 64), None]
            values = dict(self.fixed)
            for index, name in enumerate(n for n in self.sampled if n in self.domain.names):
                values[name] = self._within(name, values).evenly(cube[..., index])
            clear = np.atleast_2d(1) & self.domain.clear_of_gaps(values)
            message = "the fixed values and bounds leave only a corner that holds no run"
            enforce([Rule(clear.any(axis=0), message)])

    def integrating(self, amplitudes: Iterable[str]) -> "Prior":
        """Of these, all that are Gaussian can be integrated out, and one that is between bounds."""
        own = [n for n in amplitudes if n in self.sampled and self.marginals[n].is_conjugate]
        integrated = [name for name in own if self.marginals[name].is_bounded][:1]
        integrated += [name for name in own if self.marginals[name].is_unbounded]
        sampled = tuple(name for name in self.sampled if name not in integrated)
        return replaced(self, sampled=sampled, integrated=tuple(integrated))

    def guiding(self, names: Iterable[str]) -> "Prior":
        guided = tuple(name for name in names if name in self.sampled)
        sampled = tuple(name for name in self.sampled if name not in guided)
        return replaced(self, sampled=sampled, guided=guided)

    def without(self, name: str) -> "Prior":
        marginals = {other: own for other, own in self.marginals.items() if other != name}
        return replaced(
            self, marginals=marginals, sampled=tuple(n for n in self.sampled if n != name)
        )

    def amplitudes(self, a_hksz: Any) -> Amplitudes | None:
        """If a_hksz has a flat prior, it is counted from this value."""
        if not self.integrated:
            return None
        own = [self.marginals[name] for name in self.integrated]
        centre, scale, precision = jnp.array([marginal.as_gaussian() for marginal in own]).T
        if self.integrated[0] == "a_hksz" and own[0].density is None:
            centre = centre.at[0].set(a_hksz)
        ends = (jnp.array([own[0].lower, own[0].upper]) - centre[0]) / scale[0]
        return Amplitudes(centre, scale, precision, ends if own[0].is_bounded else None)

    @property
    def ends(self) -> dict[str, tuple[Any, Any]]:
        """The least and greatest value of each free parameter that has both."""
        bounded = {name: own for name, own in self.marginals.items() if own.is_bounded}
        return {
            name: (own.lower, own.upper) if self._slides(name) else self.interval(name, self.fixed)
            for name, own in bounded.items()
        }

    def _slides(self, name: str) -> bool:
        strip = self.domain.strip
        return strip is not None and name == strip.name and strip.partner not in self.fixed

    def interval(self, name: str, drawn: Mapping[str, Any]) -> tuple[Any, Any]:
        """The values that are open to a free parameter, given those drawn before it."""
        strip, own = self.domain.strip, self.marginals[name]
        if strip is None or name not in (strip.name, strip.partner):
            return own.lower, own.upper
        if name == strip.name:
            shift = strip.slope * drawn[strip.partner]
            ends = strip.lower - shift, strip.upper - shift
        else:
            other = self.marginals.get(strip.name)
            low, high = (other.lower, other.upper) if other else (self.fixed[strip.name],) * 2
            ends = (strip.lower - high) / strip.slope, (strip.upper - low) / strip.slope
            ends = ends if strip.slope > 0 else (ends[1], ends[0])
        xp = namespace(own.lower, *ends)
        return xp.maximum(own.lower, ends[0]), xp.minimum(own.upper, ends[1])

    def _within(self, name: str, drawn: Mapping[str, Any]) -> Marginal:
        lower, upper = self.interval(name, drawn)
        own = replaced(self.marginals[name], lower=lower, upper=upper)
        # Its scaling suits its whole range, not one that slides along the strip.
        return replaced(own, centre=0.0, width=1.0) if self._slides(name) else own

    def build(self, names: Sequence[str], pick: Any) -> tuple[dict[str, Any], Any]:
        """The fixed parameters and these, and the log weight that makes them follow the prior.

        `pick` gives a value and its log weight, from a name, its place, and its `Marginal` as cut.
        """
        values, log_weight = dict(self.fixed), 0.0
        for index, name in enumerate(names):
            own = self._within(name, values)
            values[name], weight = pick(name, index, own)
            log_weight += weight
            if self._slides(name):  # bounds can cut the strip to an uneven width
                strip: Any = self.domain.strip
                width = (own.upper - own.lower) / (strip.upper - strip.lower)
                log_weight += namespace(width).log(namespace(width).maximum(width, 1e-30))
        clear = self.domain.clear_of_gaps(values)
        return values, log_weight + namespace(clear).where(clear, 0.0, -np.inf)

    def from_normals(self, normals: Any) -> tuple[dict[str, Any], Any]:
        """The sampler's coordinates, in which a flat prior is a standard normal with no walls."""
        return self.build(self.sampled, lambda _, index, own: own.from_normal(normals[index]))

    def from_cube(self, cube: Any, key: Any = None) -> tuple[dict[str, Any], Any]:
        """Weighted draws of all that is free, from rows of uniform numbers."""

        def pick(_: str, index: int, own: Marginal) -> Any:
            return own.from_uniform(cube[:, index], key, index)

        return self.build((*self.sampled, *self.integrated, *self.guided), pick)

    def draw(self, cube: Any, picks: Any, key: Any) -> dict[str, Any]:
        """A draw of the free parameters for each uniform number in `picks`, among `cube`'s rows."""
        values, log_weight = self.from_cube(cube, key)
        xp = namespace(log_weight, *values.values())
        running = xp.cumsum(xp.exp(log_weight - xp.max(log_weight)) + xp.zeros(len(cube)))
        rows = xp.searchsorted(running, picks * running[-1])
        # If no row has any weight, the sum is NaN, and so are the draws.
        return {name: xp.asarray(values[name])[rows] + 0 * running[-1] for name in self.marginals}

    def root(self, names: Sequence[str], values: Mapping[str, Any]) -> Any:
        """A root of these parameters' covariance. Logarithms are made linear about `values`."""
        drawn, log_weight = self.from_cube(probes(len(self.marginals)))
        columns = [self.marginals[name].to_axis(drawn[name]) for name in names]
        xp = namespace(log_weight, *columns, *values.values())
        weights = xp.exp(log_weight - xp.max(log_weight)) + 0 * columns[0]
        offsets = xp.stack([x - xp.sum(weights * x) / weights.sum() for x in columns])
        scale = abs(offsets).max(axis=1, keepdims=True)  # A_s squared is too small for float32
        offsets /= scale
        covariance = xp.sum(offsets[:, None] * offsets * weights, axis=-1) / weights.sum()
        linear = xp.array([values[n] if self.marginals[n].log else 1 for n in names])
        return xp.linalg.cholesky(covariance) * scale * linear[:, None]
