"""What can be fitted: a differentiable function from parameters to a `Prediction`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from .._core.arrays import as_floats, on_host, parameter
from .._core.checks import Rule, choose, enforce, is_traced, is_true, replaced, within
from .._core.domain import Domain, Parameter
from .._core.module import Module
from ..errors import InputError
from ..simulations.catalogue import FIT_NAMES
from ..simulations.conventions import Conventions, Correction
from ..simulations.model_error import DERIVED, ModelError
from .emulation.emulator import Emulator
from .functions import SPECTRA, Corrected, FunctionAt, outputs_of
from .inheritance import announce, models_called
from .prediction import Prediction, broadcast

PIVOT = 3000.0


class Model(Module):
    """`function(parameters, ell)` for `mock`, `fit`, `sbc` and `fisher`. JAX must differentiate it.

    It gets a dict of single numbers and a NumPy array of multipoles, and returns in µK² either

    - the total D_ell, a `Spectrum` or a `Prediction`; or
    - a dict with "total", or "patchy" and "late", or "patchy" alone, to which a_hksz times the
      late-time template is added. A "history" gives tau, z_mid, the duration and x_HII(z). Other
      entries are single derived numbers.

    Args:
        parameters: the flat priors, as {name: (lower, upper)}, `Parameter`s or a `Domain`.
            An emulator or a model that is given as the function has its own.
        error: a `ModelError`, or fractional errors such as {"patchy": 0.05, "tau": 0.02}, or False
            for none. By default it is that of the emulator or model that the function calls.
        ell_range: where the function holds.
        returns: the names to keep, of those that it returns. By default all are.
        smooth: whether a spline through 32 multipoles follows it, which makes many bands cheap.

    Example:
        Model(lambda p, ell: p["a"] * (ell / 3000) ** 0.2, {"a": (0, 9)}, error={"total": 0.05})
    """

    function: Any
    error: ModelError | None
    name: str = eqx.field(static=True)
    domain: Domain = eqx.field(static=True)
    ell_range: tuple[float, float] = eqx.field(static=True)
    smooth: bool = eqx.field(static=True)
    returns: tuple[str, ...] = eqx.field(static=True)
    forward_mode: bool = eqx.field(static=True, default=True)
    nuisances: tuple[str, ...] = eqx.field(static=True, default=())
    """Parameters that are held by default, but not in a fit to the sky."""
    conventions: Conventions | None = eqx.field(static=True, default=None)
    correction: Correction | None = eqx.field(static=True, default=None)
    from_simulations: bool = eqx.field(static=True, default=False)
    """Whether its simulations' `conventions`, known or not, leave out part of the sky's signal."""
    least_late: float = eqx.field(static=True, default=0.0)
    """Where the default prior on a_hksz starts, in µK²."""

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Mapping[str, Any] | Iterable[Parameter] | Domain | None = None,
        *,
        error: ModelError | Mapping[str, float] | bool | None = None,
        name: str | None = None,
        ell_range: tuple[float, float] = (2, np.inf),
        smooth: bool = False,
        returns: Iterable[str] | None = None,
    ) -> None:
        if not callable(function):
            raise InputError(f"a model needs a function, not {type(function).__name__}")
        self.domain = _as_domain(
            getattr(function, "domain", ()) if parameters is None else parameters
        )
        self.name = name or f"the user's function {getattr(function, '__name__', '')}".strip()
        if not isinstance(function, Partial | Emulator | Model):
            # Other callables may not hash, or may hold what is not a number.
            function = Partial(function if inspect.isfunction(function) else partial(function))
        if not isinstance(function, Partial):
            smooth, ell_range = (
                Model.of(function).smooth,
                _overlap(ell_range, Model.of(function).ell_range),
            )
        self.function, self.smooth = function, smooth
        point, pivot = self.domain.centre(), np.clip([PIVOT], *ell_range)
        (names, self.forward_mode), called = models_called(
            lambda: outputs_of(function, point, pivot)
        )
        called = [Model.of(own) for own in called]
        kept = names if returns is None else list(returns)
        for output in kept:
            choose("output", output, dict.fromkeys(names))
        self.returns = tuple(n for n in kept if n not in self.domain.names)
        if {*self.returns} & {*SPECTRA} not in ({"total"}, {"patchy"}, {"patchy", "late"}):
            raise InputError(
                "the function must return total, patchy, or patchy and late;"
                f" not {', '.join(self.returns) or 'nothing'}"
            )
        for taken in {*self.domain.names, *self.derived} & {*FIT_NAMES}:
            raise InputError(f"a model cannot use the name {taken}, since fits do")

        self.error = None if error is None or error is False else self._checked(error)
        erring = [model for model in called if model.error is not None]
        if error is None and erring:
            self._inherit(erring)
        ranges = [ell_range, *(model.ell_range for model in called)]
        if self.error is not None and self.error.ell:
            ranges.append((self.error.ell[0], self.error.ell[-1]))
        self.ell_range = _overlap(*ranges)
        if name is None and called:
            self.name += f", around: {called[0].name}"

    def _checked(self, error: Any) -> ModelError:
        if isinstance(error, Mapping):
            for name, sigma in error.items():
                choose("error", name, dict.fromkeys([self.uncertain, *self.derived]))
                enforce([within(f"the fractional error of {name}", sigma, 0, 1)])
            names = [name for name in error if name != self.uncertain]
            derived = np.diag([float(error[name]) ** 2 for name in names])
            return ModelError([[error.get(self.uncertain, 0.0) ** 2]], derived, (), tuple(names))
        if not isinstance(error, ModelError):
            raise InputError(f"error must be a ModelError or a dict, not {type(error).__name__}")
        if len(error.patchy) > 1 and not error.ell:
            raise InputError("this ModelError needs the multipoles of its covariance, as ell")
        error.check(max(len(error.ell), 1))
        return error

    def _inherit(self, called: list["Model"]) -> None:
        inner = called[0]
        if any(model.name != inner.name for model in called):
            raise InputError("the function calls several models that have errors: give error=")
        if inner.uncertain != self.uncertain:
            raise InputError(
                f"the function calls a model with an error in its {inner.uncertain} D_ell. Return"
                f' that part as "{inner.uncertain}", so that it keeps the error, or give error='
            )
        self.error, self.conventions = inner.error, inner.conventions
        self.from_simulations = inner.from_simulations
        self.nuisances = tuple(name for name in inner.nuisances if name in self.domain.held)
        if inner.correction:  # which the function already applies
            self.correction = inner.correction.errors_only()

    @classmethod
    def of(cls, emulator: Any) -> "Model":
        """An `Emulator` or a `StandIn` as a model, with its error: `Model.of(Emulator.load())`."""
        if not isinstance(emulator, Emulator):
            return emulator if isinstance(emulator, Model) else emulator.as_model()
        blank = _without_numbers(emulator.catalogue, emulator.domain, emulator.ell)
        return replaced(
            blank, function=emulator, error=emulator.error, conventions=emulator.conventions
        )

    def for_sky(self) -> "Model":
        """The model, corrected for its simulations' volume weighting and their cut in x_HII.

        The doubt in that correction joins its error. Other models are returned as they are.
        """
        if not self.from_simulations or self.correction is not None:
            return self
        correction = Correction.of(self.conventions)
        return replaced(self, correction=correction, name=f"{self.name}; {correction}")

    @property
    def derived(self) -> tuple[str, ...]:
        """The names of the single numbers that it returns, such as tau."""
        return tuple(name for name in self.returns if name not in (*SPECTRA, "history"))

    @property
    def needs_template(self) -> bool:
        """Whether it has no late signal of its own."""
        return not {"late", "total"} & {*self.returns}

    @property
    def uncertain(self) -> str:
        """The spectrum that its error is a fraction of: "patchy" or "total"."""
        return "total" if "total" in self.returns else "patchy"

    def __repr__(self) -> str:
        return f"Model({', '.join(self.domain.names)}; {self.name})"

    def __hash__(self) -> int:
        """So that `jax.jit(model)` works."""
        return hash((self.name, self.domain))

    def values_of(self, parameters: Any) -> dict[str, Any]:
        return self.domain.values_of(parameters, self.domain.held)

    def __call__(self, parameters: Any, ell: Any) -> Prediction:
        """The `Prediction` at the multipoles `ell`, for a mapping from names to values.

        Arrays of parameters broadcast, and held ones can be left out. Outside the domain it raises,
        or gives NaN if traced.
        """
        values, ell = self.values_of(parameters), on_host(as_floats(ell))
        enforce(self.domain.rules(values))
        with announce(self):
            found = _anywhere(self.at(ell.ravel(), values), values, self.domain, ell.shape)
        return replaced(found, catalogue=self.name)

    def covers(self, ell: Any) -> Rule:
        return within("ell", ell, *self.ell_range, "the model's range")

    def at(self, ell: Any, fixed: Mapping[str, Any]) -> Any:
        """An unchecked pytree function from one point's parameters to its `Prediction`.

        Those that are `fixed` at their held values are compiled in, which spares their work.
        """
        enforce([self.covers(ell)])
        if is_traced(ell):
            raise InputError("a model's multipoles must be concrete: close over them")
        constants = tuple(
            (name, held)
            for name, held in self.domain.held.items()
            if name in fixed and not is_traced(fixed[name])
            if is_true(np.float32(on_host(fixed[name])) == np.float32(held))
        )
        bound = FunctionAt(self.function, tuple(ell.tolist()), constants, self.domain.names)
        return Corrected(bound, self.correction)

    def is_cheap(self, fixed: Mapping[str, Any]) -> bool:
        """Whether, with these held, sampling it takes microseconds a point."""
        return False

    def for_sampling(self, ell: Any, fixed: Mapping[str, Any]) -> Any:
        """Like `at`, but it may take some time to be quicker over many calls."""
        return self.at(ell, fixed)

    def fractional_covariance(self, ell: Any) -> Any:
        """Of the true D_ell divided by the model's, at `ell`. With no error it is None."""
        if self.error is None:
            return None
        own = self.error.patchy_at(ell)
        return own + self.correction.covariance(ell) if self.correction else own

    @property
    def derived_covariance(self) -> Any:
        if self.error is None:
            return np.zeros((len(self.derived),) * 2)
        tau_error = self.correction.tau_error if self.correction else 0
        extra = [tau_error**2 * (name == "tau") for name in self.derived]
        return self.error.derived_for(self.derived) + np.diag(extra)


@partial(jax.jit, static_argnums=(2, 3))
def _anywhere(
    predict: Any, values: dict[str, Any], domain: Domain, ell_shape: tuple[int, ...]
) -> Prediction:
    def shaped(point: dict[str, Any]) -> Prediction:
        return predict(point).with_spectra(lambda spectrum: jnp.reshape(spectrum, ell_shape))

    return broadcast(shaped, values, domain)


class EmulatorModel(Model):
    """Its `function` is an `Emulator`, whose multipoles can change without a new compilation."""

    def __init__(self, catalogue: str, domain: Domain, ell: tuple[float, ...]) -> None:
        self.function = self.error = None
        self.name, self.domain, self.ell_range = catalogue, domain, (ell[0], ell[-1])
        self.smooth, self.returns = True, ("patchy", *DERIVED, "history")
        self.nuisances, self.from_simulations = tuple(domain.held), True

    __hash__ = Model.__hash__

    def values_of(self, parameters: Any) -> dict[str, Any]:
        """None can be left out, since held ones such as f_x have no natural value."""
        return self.domain.values_of(parameters)

    def __call__(self, parameters: Any, ell: Any) -> Prediction:
        if self.correction:
            return super().__call__(parameters, ell)
        return self.function(parameters, ell)  # one call does not repay the set-up of `at`

    def covers(self, ell: Any) -> Rule:
        return within("ell", ell, *self.ell_range, "the emulator's range")

    def is_cheap(self, fixed: Mapping[str, Any]) -> bool:
        return True

    def at(self, ell: Any, fixed: Mapping[str, Any]) -> Any:
        return Corrected(self.function.at(ell), self.correction)


_without_numbers = lru_cache(maxsize=8)(EmulatorModel)


def _overlap(*ranges: tuple[float, float]) -> tuple[float, float]:
    return float(max(ends[0] for ends in ranges)), float(min(ends[1] for ends in ranges))


def _as_domain(parameters: Any) -> Domain:
    if isinstance(parameters, Mapping):
        for name, ends in parameters.items():
            if parameter(name, ends).shape != (2,):
                raise InputError(f"{name} needs two bounds; got {ends}")
        parameters = [Parameter(name, *ends) for name, ends in parameters.items()]
    domain = parameters if isinstance(parameters, Domain) else Domain(tuple(parameters))
    if not domain.names:
        raise InputError("a model needs at least one parameter")
    return domain
