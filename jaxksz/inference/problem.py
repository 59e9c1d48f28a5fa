"""A problem: a model, its likelihoods and its priors, from the options that users give."""

import hashlib
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from .._core.arrays import as_dict, as_floats, on_host
from .._core.checks import choose, enforce, is_traced, replaced, require_type
from .._core.io.files import PathLike
from .._core.numerics import covariance_root, matmul, namespace
from ..errors import InputError
from ..likelihoods.bands import BIAS, BandLikelihood, Observed
from ..likelihoods.base import AbstractLikelihood, as_likelihoods
from ..likelihoods.compression import compress
from ..likelihoods.foregrounds import split
from ..likelihoods.measurements import Measured, likelihoods_of
from ..models.emulation.emulator import Emulator
from ..models.library import OWN_TEMPLATE, as_model
from ..models.model import PIVOT
from ..observation.bandpowers import Bandpowers
from ..observation.binning import Binning
from ..observation.curves import published_emulator_error
from ..observation.late import A_HKSZ, Template, as_template, late_template, shape_errors
from ..observation.measurements import KSZ, PATCHY, TOTAL, Constraint, Measurements, as_constraints
from ..observation.setups import Setup, as_setup
from ..observation.spectra.spectra import Spectra
from ..observation.terms import as_terms
from ..simulations.catalogue import FIT_NAMES
from .choices import Data, check_together, default_model, heading, is_sky
from .density import Density, Elsewhere
from .priors.guide import Guide
from .priors.prior import Prior

A_BIAS_SIGMA = 0.038
_MOST_WITH_ERROR = 128  # bands, since a model's error needs their covariance inverted at each step
_BIAS_PRIOR = dist.Normal(1.0, A_BIAS_SIGMA, validate_args=False)
_MOST_LATE = 10.0  # µK²


class Problem:
    """The arguments are those of `fit` that describe the model.

    `data` gains a band for each plain measurement of D_3000, unless that is itself to be mocked.
    """

    def __init__(
        self,
        data: Data | None,
        *,
        model: Any = None,
        emulator: Emulator | PathLike | None = None,
        measurements: Measurements = (),
        likelihoods: Any = (),
        terms: Any = (),
        sky: bool | None = None,
        setup: str | Setup | None = None,
        template: Template | None = None,
        fixed: Mapping[str, Any] | None = None,
        free: Iterable[str] = (),
        bounds: Mapping[str, tuple[Any, Any]] | None = None,
        priors: Mapping[str, Any] | None = None,
        _mocking: bool = False,
    ) -> None:
        self.constraints = as_constraints(measurements)
        self.terms, self._own = as_terms(terms), as_likelihoods(likelihoods)
        if data is None and not (self.constraints or self._own):
            raise InputError("there is nothing to fit: give band powers, measurements or both")
        require_type("data", data, Data | None, "Bandpowers or Spectra")
        given = data or Bandpowers.empty("")
        self.setup = as_setup(setup or given.setup or "realistic")
        fixed, free = as_dict(fixed), [free] if isinstance(free, str) else list(free)
        if model is None and emulator is None:
            figures = [name for constraint in self.constraints for name in constraint.figures]
            named = [*fixed, *free, *as_dict(bounds), *as_dict(priors), *figures]
            model = default_model(given, self.setup, named)
        model = as_model(model, emulator)
        self.sky = is_sky(given, model, self.setup, self.constraints) if sky is None else sky
        if self.sky and self.setup.published_error:
            raise InputError("a fit to the sky needs the realistic set-up's model error")
        check_together(given, model, self.setup, self.constraints)
        self._gather(given, model.name == OWN_TEMPLATE, _mocking)
        data = self.data
        if self.sky:
            model = model.for_sky()
            free += [name for name in model.nuisances if name not in fixed]
        self.model, self.template = model, template or data.template or "gorce"
        self.binning = Binning.of(model, self.template, data.ell, data.windows)
        enforce([model.covers(self.binning.nodes)])
        for name, value in fixed.items():
            if np.shape(value) not in ((), data.d_ell.shape[:-1]):
                raise InputError(f"{name} must be fixed at one number, or at one for each fit")
        if not model.needs_template and "a_hksz" in {
            *fixed,
            *free,
            *(bounds or ()),
            *(priors or ()),
        }:
            raise InputError("this model has its own late signal, and so no a_hksz")

        nuisances = self._nuisances()
        self.inputs = [name for other in self.others for name in other.inputs]
        known = [*model.domain.names, *nuisances, *model.returns]
        for name in (name for name in self.inputs if name not in known):
            needed = {"history": "a history", "patchy": "the patchy spectrum"}.get(name, name)
            names = ", ".join([*model.domain.names, *nuisances, *model.derived])
            raise InputError(
                f"a measurement needs {needed}, but this model can be constrained in {names}"
                f" and {TOTAL} alone"
            )
        # A figure for a parameter that stayed fixed would silently do nothing.
        free += [name for name in self.inputs if name in model.domain.names and name not in fixed]
        choices: Any = {
            "fixed": fixed,
            "free": free,
            "bounds": as_dict(bounds),
            "priors": as_dict(priors),
        }
        self._given_priors = {*choices["priors"]}
        self.prior = Prior.over(model.domain, nuisances, truth=data.known_values, **choices)
        self.free = tuple(n for n in (*model.domain.names, *nuisances) if n in self.prior.marginals)
        low, high = model.ell_range
        quoted = {
            KSZ: self.split is not None and KSZ not in known,
            PATCHY: "patchy" in model.returns and (self.sky or self.constraints or self.split),
        }
        self.at_pivot = tuple(name for name in quoted if quoted[name] and low <= PIVOT <= high)

    @classmethod
    def of(cls, data: Data | None, options: Mapping[str, Any], **private: Any) -> "Problem":
        check_options(options)
        return cls(data, **options, **private)

    def _gather(self, data: Any, own_template: bool, mocking: bool) -> None:
        named = [*map(str, self.constraints), *(type(own).__name__ for own in self._own)]
        origin, others = "; ".join(filter(None, [data.origin, *named])), list(self._own)
        self.split = split(data, own_template=own_template) if isinstance(data, Spectra) else None
        if self.split:
            ksz, rest = self.split.of(data.d_ell)
            data = data.as_bands(self.split.ell, ksz, self.split.covariance)
        self.bands_measured = data.ell.size
        for constraint in self.constraints:
            parts = list(likelihoods_of(constraint))
            mocked = mocking or any(drawn_names(part)[0] in data.truth for part in parts)
            if _is_a_band(constraint) and not mocked:
                data = data.with_band(PIVOT, *constraint.figures[TOTAL])
                parts = list(likelihoods_of(constraint, without=TOTAL))
            others += parts
        self.data, self.published = replaced(data, origin=origin), others
        self.others = tuple(_as_drawn(other, data.truth) for other in others)
        self.given = self.data
        """The data as users know them: for a telescope's spectra, every band of every pair."""
        if self.split:
            spectra = self.split.spectra
            foregrounds = self.split.likelihood(rest)
            self.published = [*others, replaced(foregrounds, data=np.atleast_2d(rest)[0])]
            self.others += (foregrounds,)
            self.given = replaced(spectra.all_bands(), origin=origin)
        self.count = data.ell.size + sum(np.size(other.data) for other in self.published)

    @property
    def foregrounds(self) -> Mapping[str, Any]:
        """The priors of their parameters."""
        return self.split.spectra.foregrounds.priors if self.split else {}

    def _nuisances(self) -> dict[str, Any]:
        flat = dist.Uniform(*np.array([self.model.least_late, _MOST_LATE]), validate_args=False)
        found = {"a_hksz": flat} if self.model.needs_template else {}
        if self.setup.published_error and self.model.uncertain == "patchy":
            found[BIAS] = _BIAS_PRIOR
        taken = {*self.model.domain.names, *self.model.returns, *FIT_NAMES}
        declared = [{term.name: term.prior, **term.nuisances} for term in self.terms]
        for own in [self.foregrounds, *declared, *(other.nuisances for other in self._own)]:
            for name, prior in own.items():
                if name in taken or found.setdefault(name, prior) is not prior:
                    raise InputError(f"the name {name} is taken: give that nuisance another")
        return found

    @property
    def amplitudes(self) -> tuple[str, ...]:
        return "a_hksz", BIAS, *(term.name for term in self.terms)

    @property
    def reported(self) -> tuple[str, ...]:
        return (*self.free, *self.model.derived, *self.at_pivot)

    @property
    def heading(self) -> tuple[str, ...]:
        return heading(self.setup, self.data, self.prior.fixed, self.model.name, self.assumptions)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """Of the late signal, and of any priors that are not flat."""
        parts, own = [], self.prior.marginals.get("a_hksz")
        if self.model.needs_template:
            parts.append(f"the {as_template(self.template)} template")
        elif "patchy" in self.model.returns:
            parts.append("the model's own")
        if parts and self.bands_measured:
            parts.append(
                f"its shape {'marginalised' if self._doubts_late_shape else 'taken as exact'}"
            )
        if own is not None:
            parts.append(f"a_hksz {own}")
        shaped = [
            f"{name} {own}"
            for name, own in self.prior.marginals.items()
            if own.density is not None and name not in ("a_hksz", BIAS)
            if name in self._given_priors or name not in self.foregrounds
        ]
        lines = {"Late signal": ", ".join(parts), "Priors": "; ".join(shaped)}
        if self.split:
            spectra = self.split.spectra
            errors = "the calibration" + " and the primary CMB" * bool(len(spectra.cmb_errors))
            lines["Foregrounds"] = (
                f"{', '.join(spectra.foregrounds.parts)}; marginalised, with {errors}"
            )
        return tuple(f"{title}: {text}" for title, text in lines.items() if text)

    @property
    def _doubts_late_shape(self) -> bool:
        """A model with its own late signal and no error at all is taken at its word."""
        model = self.model
        doubted = model.needs_template or (model.error is not None and "late" in model.returns)
        return doubted and bool(self.setup.late_shape_error)

    def late_errors(self) -> Any:
        """Independent one-sigma changes to the bands from the late signal's shape, as rows, in µK².

        They are those of a typical amplitude, unless that is held. Then they do not depend on the
        parameters, and so are integrated out exactly by joining the noise.
        """
        if not self._doubts_late_shape:
            return np.zeros((0, self.data.ell.size))
        amplitude = (
            self.setup.late_shape_error * self.prior.fixed.get("a_hksz", np.array(A_HKSZ)).max()
        )
        template = self.template if self.model.needs_template else "gorce"
        return amplitude * self.binning(shape_errors(self.binning.nodes, template))

    def shapes(self) -> dict[str, Any]:
        """At the nodes: the late-time template, and each term that has no nuisances."""
        nodes = self.binning.nodes
        found = {"a_hksz": late_template(nodes, self.template)} if self.model.needs_template else {}
        with jax.core.eval_context():  # a user's `jit` need not trace them
            return found | {t.name: on_host(t(nodes, {})) for t in self.terms if not t.nuisances}

    @property
    def added_variance(self) -> Any:
        """In each band, for the paper's error of its emulator."""
        ell = self.data.ell
        return published_emulator_error(ell) ** 2 if self.setup.published_error else 0 * ell

    def fractional_error(self, ell: Any) -> Any:
        """The model's covariance at `ell`, or None. The paper's set-up has a_bias in its place."""
        return None if self.setup.published_error else self.model.fractional_covariance(ell)

    @property
    def derived_covariance(self) -> Any:
        return self.model.derived_covariance * (not self.setup.published_error)

    def density(
        self, integrating: Iterable[str] = (), *, for_sampling: bool = False, at: Any = None
    ) -> Density:
        """For sampling, many bands are compressed, and the model may be made quicker.

        `at` takes the place of `Model.at`, for a model that is evaluated elsewhere.
        """
        model, binning, prior = self.model, self.binning, self.prior
        varying = tuple(term for term in self.terms if term.nuisances)
        kept, observed = np.arange(self.data.ell.size), self._observed()
        if for_sampling:
            observed = jax.tree.map(_in_float64, observed)
            if model.needs_template and not self.split:
                own = prior.marginals.get("a_hksz")
                observed = observed.less_template(*((own.lower, own.upper) if own else (0, 100)))
            if model.smooth and not varying:
                kept, observed = compress(binning, observed)
            if self.split and (prior := prior.guiding(self.foregrounds)).guided:
                marginals = {name: prior.marginals[name] for name in prior.guided}
                held = {name: x for name, x in prior.fixed.items() if name in self.foregrounds}
                guide = Guide.for_foregrounds(self.split, marginals, held)
                observed = observed._replace(guide=guide)
        nodes = binning.nodes[kept] if binning.matrix is None else binning.nodes
        matrix = None if binning.matrix is None else binning.matrix[kept]

        wanted = [np.ravel(as_floats(other.ell)) for other in self.others]
        extra = np.unique(np.concatenate([[PIVOT] if self.at_pivot else [], *wanted]))
        # a_bias is a fully correlated error. Sampled as one, it is drawn at a further multipole,
        # and an emulator's two set-ups share a compiled program.
        as_error = for_sampling and model.error is not None and not self.may_be_thin
        extra = nodes[:1] if as_error and not extra.size else extra
        joined, count = namespace(nodes).concatenate, kept.size
        error = self.fractional_error(joined([binning.ell[kept], extra]))
        if as_error and self._has_usual_bias and count <= _MOST_WITH_ERROR:
            prior, error = prior.without(BIAS), np.full((count + extra.size,) * 2, A_BIAS_SIGMA**2)
        in_bands = among = across = None
        if error is not None:
            if for_sampling and count > _MOST_WITH_ERROR:
                raise InputError(
                    f"a model with an error takes {_MOST_WITH_ERROR} bands at most, unless it and"
                    " its terms are smooth"
                )
            in_bands, among, across = (
                error[:count, :count],
                error[count:, count:],
                error[count:, :count],
            )

        template = late_template(extra, self.template) if model.needs_template else 0 * extra
        scatter, at = (
            self.derived_covariance,
            at or (model.for_sampling if for_sampling else model.at),
        )
        scatters = as_error or is_traced(scatter) or scatter.any()
        bands = BandLikelihood(
            observed,
            matrix,
            in_bands,
            varying,
            nodes=tuple(nodes.tolist()) if varying else (),
            kept_clean=self.data.ell.size - self.bands_measured,
            uncertain=model.uncertain,
        )
        return Density(
            prior.integrating(integrating),
            at(joined([nodes, extra]), prior.fixed),
            bands,
            self.others,
            Elsewhere(template, among, across),
            covariance_root(scatter) if scatters else None,
            nodes=len(nodes),
            derived=model.derived,
            places=tuple(tuple(extra.searchsorted(ell).tolist()) for ell in wanted),
            pivot=int(extra.searchsorted(PIVOT)),
            at_pivot=self.at_pivot,
            needs_derived=bool(self._own or {*self.inputs} & {*model.returns}),
            needs_spectrum=any(map(len, wanted)) or bool({*self.inputs} & {*self.amplitudes}),
        )

    def _observed(self) -> Observed:
        data, measured = self.data, np.arange(self.data.ell.size) < self.bands_measured
        shapes = {
            n: self.binning(x) * (measured | (n == "a_hksz")) for n, x in self.shapes().items()
        }
        late = self.late_errors()
        added = np.eye(len(measured)) * self.added_variance + matmul(late.T, late)
        return Observed(data.d_ell, data.covariance + added, shapes)

    @property
    def _has_usual_bias(self) -> bool:
        own = self.prior.marginals.get(BIAS)
        usual = own is not None and own.density is _BIAS_PRIOR and own.is_unbounded
        return usual and BIAS not in self.inputs

    @property
    def is_cheap(self) -> bool:
        return self.model.is_cheap(self.prior.fixed) or self.model.name == OWN_TEMPLATE

    @property
    def may_be_thin(self) -> bool:
        """Whether the data can fix some combination of the parameters far better than the rest.

        An error in all that the model predicts prevents that. So do today's published figures.
        """
        model, own = self.model, bool(self._own) or any(not c.observed for c in self.constraints)
        if self.split:  # its foregrounds are as good as an error
            return False
        if model.error is not None and (model.needs_template or model.uncertain == "total"):
            return False
        return model.forward_mode and (own or bool(self.bands_measured))


def check_options(options: Mapping[str, Any]) -> None:
    known = [name for name in inspect.signature(Problem).parameters if name[0] != "_"][1:]
    for name in options:
        choose("option", name, dict.fromkeys(known))


def _in_float64(array: Any) -> Any:
    return array if is_traced(array) else np.asarray(array, float)


def _is_a_band(constraint: Constraint) -> bool:
    figure = constraint.figures.get(TOTAL)
    return isinstance(figure, tuple) and len(figure) == 2 and constraint.correlation is None


def drawn_names(likelihood: AbstractLikelihood) -> list[str]:
    """Where a mock keeps its draw of each datum, among its true values.

    The names depend on every number in the likelihood, so no other measurement takes those draws.
    """
    leaves = [np.asarray(x, float) for x in jax.tree.leaves(likelihood) if not is_traced(x)]
    digest = hashlib.sha256(b"".join(leaf.tobytes() for leaf in leaves)).hexdigest()[:8]
    about = (
        likelihood.quantities if isinstance(likelihood, Measured) else [type(likelihood).__name__]
    )
    return [
        f"mock datum {i} of {', '.join(about)} ({digest})" for i in range(np.size(likelihood.data))
    ]


def _as_drawn(likelihood: AbstractLikelihood, truth: Mapping[str, Any]) -> AbstractLikelihood:
    names = drawn_names(likelihood)
    if not names or names[0] not in truth:
        return likelihood
    drawn = [on_host(truth[name]) for name in names]
    stacked = namespace(*drawn).stack(drawn, axis=-1)
    return replaced(likelihood, data=stacked.reshape(drawn[0].shape + likelihood.data.shape))
