"""The result of one fit, or of many."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..._core.checks import choose, enforce, is_traced, replaced, whole_number, within
from ..._core.io.files import PathLike
from ..._core.io.text import Block, Printed
from ..._core.module import Module
from ...errors import InputError
from ...observation.bandpowers import Bandpowers
from ...observation.measurements import PATCHY
from ...observation.setups import Setup
from ...samplers.diagnostics import MAX_R_HAT, MIN_ESS, Diagnostics
from ..choices import heading
from ..density import Density
from . import export
from .calibration import Calibration
from .prior_draws import prior_samples
from .prior_influence import Influence, influence, prior_range
from .ranking import calibration_of
from .recovery import Recovery
from .summaries import Estimate, Summary, estimate, flattening_weights, shortest_interval

MIN_P_VALUE = 0.025
_PRIOR_LIMIT = 0.8  # of the prior's own, past which the data have hardly moved a limit


class Posterior(Printed, Module):
    """Draws from `fit`, and what is needed to judge them. It is a pytree.

    From `fit_many` or `jax.vmap`, every array has a first axis of fits. So have the figures that
    the methods return, and `[i]` is one fit.

    Attributes:
        samples: each free or derived parameter, as (chain, draw).
        fixed: the parameters that were held, and their values.
        bounds: the ends of each prior that has two.
        catalogue: the runs behind the emulator, or else the model's name.
        figures: how many measured numbers were fitted beside the bands of `data`.
        log_likelihood: of each draw, up to a constant.
        chi_squared: the lowest among the draws, with the model's error in the covariance.
        p_value: the chance that new data, drawn from the posterior, would fit worse than these.
        foregrounds: the names of their parameters, in a fit to a telescope's spectra.
        assumptions: lines on the late signal, and on priors that are not flat.

    Example:
        fit(loreli_mock(), key=jax.random.key(0)).summary()["tau"].sigma
    """

    samples: dict[str, Any]
    diverging: Any
    diagnostics: Diagnostics
    chi_squared: Any
    p_value: Any
    fixed: dict[str, Any]
    data: Bandpowers
    setup: Setup = eqx.field(static=True)
    template: str = eqx.field(static=True)
    catalogue: str = eqx.field(static=True)
    amplitudes: tuple[str, ...] = eqx.field(static=True)
    assumptions: tuple[str, ...] = eqx.field(static=True, default=())
    foregrounds: tuple[str, ...] = eqx.field(static=True, default=())
    figures: int = eqx.field(static=True, default=0)
    bounds: dict[str, Any] = eqx.field(default_factory=dict)
    log_likelihood: Any = None
    density: Density | None = None
    known_prior: dict[str, Any] | None = None

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]

    @property
    def is_stack(self) -> bool:
        """Whether it holds many fits."""
        return np.ndim(self.chi_squared) > 0

    def __getstate__(self) -> dict[str, Any]:
        """One fit is pickled without its model, whose function may not pickle."""
        if self.is_stack:
            return vars(self)
        return vars(self) | {"known_prior": self.prior_samples, "density": None}

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if not self.is_stack:
            raise TypeError("only a stack of fits has a length")
        return len(self.chi_squared)

    def __iter__(self) -> Iterator["Posterior"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> "Posterior":
        if not self.is_stack:
            raise InputError("only a stack of fits can be indexed: the draws are in `samples`")
        index = index if isinstance(index, slice) or np.ndim(index) else operator.index(index)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[index], self)._on_host()

    def _on_host(self) -> "Posterior":
        """For one fit, with its draws in float64 and its single figures as Python's numbers."""
        if self.is_stack:
            return self
        draws = {name: getattr(self, name) for name in ("samples", "log_likelihood")}
        figures = {n: getattr(self, n) for n in ("diagnostics", "chi_squared", "p_value", "fixed")}
        figures["bounds"] = {name: list(ends) for name, ends in self.bounds.items()}
        draws = jax.tree.map(lambda leaf: np.asarray(leaf, float), draws)
        return replaced(self, **draws, **jax.tree.map(lambda x: np.asarray(x).item(), figures))

    def _one(self, method: str) -> "Posterior":
        if self.is_stack:
            raise InputError(f"{method} is for one fit: index this stack first")
        return self._on_host()

    @property
    def prior_samples(self) -> dict[str, np.ndarray]:
        """Draws of the same parameters from the prior, for one fit."""
        if self.known_prior is not None:
            return self.known_prior
        # They take a compilation, which most uses of a fit can do without.
        if "_prior_samples" not in vars(self):
            drawn = prior_samples(self._one("prior_samples").density)
            vars(self)["_prior_samples"] = {name: drawn[name] for name in self.samples}
        return vars(self)["_prior_samples"]

    @property
    def converged(self) -> Any:
        """At least 400 effective samples, an R-hat below 1.01 and no divergence."""
        return self.diagnostics.converged

    @property
    def describes_data(self) -> Any:
        """Whether `p_value` is at least 0.025. It can be traced."""
        return self.p_value >= MIN_P_VALUE

    @property
    def prior_influence(self) -> dict[str, Influence]:
        """For one fit, each number that is not a measurement: why not, and any limit on it."""
        one = self._one("prior_influence")
        unbounded = {*self.foregrounds, *self.amplitudes} - {*self.bounds}
        found = {
            name: influence(one._flat(name), self.prior_samples[name], name not in unbounded)
            for name in one.samples
        }
        return {name: own for name, own in found.items() if own}

    @property
    def prior_dominated(self) -> list[str]:
        """For one fit, the names whose width is mostly the prior's, or that pile at its edge."""
        return list(self.prior_influence)

    @property
    def warnings(self) -> list[str]:
        """Why it should not be trusted; empty if nothing is wrong.

        In a stack, poor fits are a warning only if there are more than chance allows.
        """
        if self.is_stack:
            found, poor = self.diagnostics.warnings_for_stack(), int(np.sum(~self.describes_data))
            expected = MIN_P_VALUE * len(self)
            if poor > expected + 4 * expected**0.5:
                found.append(
                    f"POOR FIT: the model cannot describe {poor} of {len(self)} sets of data"
                )
            return found
        found = []
        if not self.converged:
            found.append(
                f"NOT CONVERGED: {self._sampling}; needed are {MIN_ESS} effective samples,"
                f" R-hat below {MAX_R_HAT} and no divergence"
            )
        if not self.describes_data:
            found.append(
                f"POOR FIT: the model cannot describe the data (chi-squared {self.chi_squared:.4g}"
                f" for {self._counted}, p = {self.p_value:.1g})"
            )
        return found

    @property
    def _sampling(self) -> str:
        ess, r_hat, divergences = self.diagnostics
        return f"{ess:.0f} effective samples, R-hat {r_hat:.3f}, {divergences} divergences"

    @property
    def _counted(self) -> str:
        counts = {"band": self.data.ell.size, "measured figure": self.figures}
        return " and ".join(f"{n} {what}{'s' * (n > 1)}" for what, n in counts.items() if n)

    @property
    def heading(self) -> tuple[str, ...]:
        return heading(self.setup, self.data, self.fixed, self.catalogue, self.assumptions)

    def _flat(self, name: str) -> np.ndarray:
        draws = np.asarray(choose("parameter", name, self.samples), float)
        return draws.reshape(*draws.shape[:-2], -1)

    def draws(self, count: int | None = None) -> dict[str, np.ndarray]:
        """Every parameter, held ones too, as flat arrays: all the draws, or some evenly spaced."""
        total = math.prod(self.diverging.shape[-2:])
        count = whole_number("count", total if count is None else count, 1, total)
        rows = np.linspace(0, total - 1, count).astype(int)
        held = {n: np.repeat(np.asarray(x)[..., None], count, -1) for n, x in self.fixed.items()}
        return held | {name: self._flat(name)[..., rows] for name in self.samples}

    def upper_limit(self, name: str, level: float = 0.95, *, prior: bool = False) -> Any:
        """The value below which this share of the posterior lies; or of the `prior`, to compare."""
        enforce([within("level", level, 0.01, 0.999)])
        draws = choose("parameter", name, self.prior_samples) if prior else self._flat(name)
        limit = np.quantile(draws, level, axis=-1)
        return limit if limit.ndim else float(limit)

    @property
    def limits(self) -> dict[str, tuple[float, float]]:
        """In a fit to measurements, the 95% upper limits that papers quote, and the prior's own."""
        names = [name for name in (PATCHY, "duration") if {PATCHY, name} <= {*self.samples}]
        names = names if self.figures else []
        return {n: (self.upper_limit(n), self.upper_limit(n, prior=True)) for n in names}

    def weights(self, name: str) -> np.ndarray | None:
        """The prior-flattening weights of `samples[name].ravel()`. Amplitudes have none."""
        return self._weights(name, self._priors())

    def _weights(self, name: str, priors: Any) -> np.ndarray | None:
        if name in self.amplitudes:
            return None
        draws = self._flat(name)
        weights = np.empty_like(draws)
        for rows, prior in priors:
            weights[rows] = flattening_weights(draws[rows], prior[name])
        return weights

    def _priors(self) -> list[tuple[Any, dict[str, np.ndarray]]]:
        """Fits that hold the same values share a prior."""
        if not self.is_stack:
            return [(..., self.prior_samples)]
        held = np.column_stack([np.zeros(len(self)), *self.fixed.values()])
        _, firsts, groups = np.unique(held, axis=0, return_index=True, return_inverse=True)
        return [
            (groups.ravel() == group, self[first].prior_samples)
            for group, first in enumerate(firsts)
        ]

    def interval(self, level: float = 0.68) -> dict[str, tuple[Any, Any]]:
        """Each parameter's shortest credible interval. Only this kind can reach a prior's edge."""
        ends = {
            n: shortest_interval(self._flat(n), level, self.bounds.get(n)) for n in self.samples
        }
        return ends if self.is_stack else {n: (float(a), float(b)) for n, (a, b) in ends.items()}

    def covers(self, level: float = 0.68) -> dict[str, Any]:
        """Whether each of a mock's true values is in its `interval`."""
        truth, intervals = self.data.truth, self.interval(level).items()
        return {n: (a <= truth[n]) & (truth[n] <= b) for n, (a, b) in intervals if n in truth}

    def summary(self, *, paper_statistics: bool | None = None) -> Any:
        """Each parameter's mean, sigma, truth and bias. For one fit it prints as a table.

        `paper_statistics` means prior flattening, CI68+ and b*. By default they are used in the
        paper's set-up only.
        """
        paper = self.setup.paper_statistics if paper_statistics is None else paper_statistics
        estimates = self._estimates(self._priors() if paper else None, conservative=paper)
        if self.is_stack:
            return estimates
        lines = (
            *self.heading,
            *([prior_range(self.prior_samples)] if PATCHY in self.samples else []),
            self._sampling,
            f"Goodness of fit: chi-squared {self.chi_squared:.1f} for {self._counted},"
            f" posterior predictive p = {self.p_value:.2g}",
            *(
                f"{name} < {limit:.3g} at 95%; the prior alone gives {prior:.3g}"
                + ", so THE PRIOR SETS THIS LIMIT" * (limit > _PRIOR_LIMIT * prior)
                for name, (limit, prior) in self.limits.items()
            ),
            *self.warnings,
        )
        return Summary(estimates, lines, paper, self.interval(), self.prior_influence)

    def _estimates(self, priors: Any, *, conservative: bool) -> dict[str, Estimate]:
        truth = {
            n: np.asarray(x) if self.is_stack else float(x) for n, x in self.data.truth.items()
        }
        return {
            name: estimate(
                self._flat(name),
                truth.get(name),
                conservative=conservative,
                weights=priors and self._weights(name, priors),
            )
            for name in self.samples
        }

    def calibration(self) -> Calibration:
        """Where a stack of mocks' true values rank. For truths from the prior, ranks are even."""
        if not self.is_stack:
            raise InputError("a calibration needs a stack of fits")
        return calibration_of(self)

    def recovery(self, *, flatten: bool = True) -> Recovery:
        """The paper's statistics of a stack of mocks, with or without its prior flattening."""
        priors = self._priors()
        estimates = self._estimates(priors if flatten else None, conservative=True)
        known = {name: e for name, e in estimates.items() if e.bias is not None}
        if not known or not self.is_stack:
            raise InputError("a recovery needs a stack of band powers that have true values")
        widths = {name: np.empty((2, len(self))) for name in known}
        for rows, prior in priors:
            for name, width in widths.items():
                lower, upper = np.quantile(prior[name], [[0.16, 0.025], [0.84, 0.975]])
                width[:, rows] = (upper - lower)[:, None]
        return Recovery(
            estimates=known,
            prior_68={name: width[0] for name, width in widths.items()},
            prior_95={name: width[1] for name, width in widths.items()},
            heading=(*self.heading, *self.warnings),
        )

    def _blocks(self) -> list[Block]:
        if is_traced(self.chi_squared) or np.ndim(self.chi_squared) > 1:
            return [f"Posterior({', '.join(self.samples)})"]
        if not self.is_stack:
            return self.summary()._blocks()
        ess, title = self.diagnostics.ess_min, f"{len(self)} fits of {', '.join(self.samples)}"
        sampling = f"Effective samples: {ess.min():.0f} at least, {np.median(ess):.0f} typically"
        return [title, *self.heading, sampling, *self.warnings]

    def to_arviz(self) -> Any:
        """ArviZ's container, with the posterior, the prior, the divergences and the data."""
        return export.to_arviz(self._one("to_arviz"))

    def save(self, path: PathLike) -> None:
        """One fit, to a versioned HDF5 file, atomically."""
        export.save(self._one("save"), path)

    @classmethod
    def load(cls, path: PathLike) -> "Posterior":
        """From a file of `save`."""
        return cls(**export.load(path))


Posteriors = Posterior
