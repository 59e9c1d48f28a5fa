"""Fit one set of band powers, or a stack of them."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from .._core.batches import Batching, on_cpu
from .._core.checks import enforce, is_traced, replaced, require_key, within
from .._core.io.files import PathLike
from .._core.numerics import host_generator
from ..errors import FitWarning, InputError
from ..models.emulation.emulator import Emulator
from ..models.model import EmulatorModel
from ..observation.bandpowers import Bandpowers
from ..observation.late import Template
from ..observation.measurements import Measurements
from ..observation.setups import Setup
from ..observation.spectra.spectra import Spectra
from ..samplers.diagnostics import MIN_ESS
from .attempts import FEW_CHAINS, MAX_ESS, Effort, Verdict
from .density import LOG_LIKELIHOOD, Density
from .problem import Problem
from .results.posterior import Posterior
from .sampling import sample, sample_traced, seeds_for

MAX_STACK_ESS = 20_000_000  # fits times `ess`; their draws then take about 2 GB


def fit(
    data: Bandpowers | Spectra | None = None,
    *,
    key: jax.Array,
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
    ess: int | None = None,
    max_draws: int | None = None,
) -> Posterior:
    """Sample the posterior of `numpyro_model`, until it has converged. It can be traced.

    Args:
        data: kSZ band powers, or a telescope's `Spectra`. They can be left out if there are
            measurements or other likelihoods.
        key: a JAX random key.
        model: a `Model`, an `Emulator` or its file, a `StandIn`, or a name. By default it is a
            mock's own, and for all other data "wide". That, "parametric", "joint", "sources" and
            "joint-sources" run the integral. "stand-in" and "21cmfast" are emulators. For
            `Spectra`, "template" is their own kSZ shape with a free amplitude.
        emulator: an `Emulator`, its file or "21cmfast", in place of `model`.
        measurements: published ones by name, such as "spt3g", or each a `Constraint`.
            Held parameters that they bear on are freed.
        likelihoods: your own, each an `AbstractLikelihood`.
        terms: each a `SpectralTerm`, to add to the model in the band powers.
        sky: if True, correct for the simulations' volume weighting and 97% cut (D_ell x 1.41 ± 15%
            for the stand-in), and free f_x and r_hs. By default it is True for all data but our
            own mocks.
        setup: "paper", "optimistic" or "realistic".
            By default a mock's own, and otherwise "realistic".
        template: the centre of the prior on the late signal's shape: "gorce", "shaw", "battaglia"
            or a `LateTemplate`. By default a mock's own, or "gorce".
        fixed: values at which to hold parameters, a_hksz and a_bias among them.
        free: parameters to fit that are held by default. A mock's f_x and r_hs are held at
            their true values.
        bounds: narrower ranges, as {name: (lower, upper)}. These parameters are free.
        priors: {name: NumPyro distribution}, in place of the flat ones. Each is cut to the model's
            domain. These parameters are free.
        ess: the effective samples wanted of the worst parameter: 4,000, or for `Spectra` 1,000.
        max_draws: the length of a chain, before thinning, past which to give up. By default it is
            16 times that of the first attempt.

    Returns:
        A `Posterior`. If it has not converged, or cannot describe the data, it says so with a
        `FitWarning`, in its summary and in its file. A traced fit cannot warn: read `converged`.

    Example:
        fit(loreli_mock(), key=jax.random.key(0), priors={"f_esc": dist.Normal(0.2, 0.05)})
    """
    problem = Problem(
        data,
        model=model,
        emulator=emulator,
        measurements=measurements,
        likelihoods=likelihoods,
        terms=terms,
        sky=sky,
        setup=setup,
        template=template,
        fixed=fixed,
        free=free,
        bounds=bounds,
        priors=priors,
    )
    if problem.data.is_stack:
        raise InputError("fit takes one set of band powers: for a stack, use fit_many")
    density = _prepared(problem)
    ess = (1000 if problem.split else 4000) if ess is None else ess
    seed = jax.random.key_data(require_key(key))
    # Within a user's `jit` even the key's own numbers are traced.
    if is_traced(seed, jax.device_put(0), *jax.tree.leaves(density)):
        if density.bands.needs_float64 and not jax.enable_x64.value:
            raise InputError("this covariance is too near singular for float32: enable float64")
        chains = FEW_CHAINS if ess <= 1000 else _chains(problem)
        effort = Effort.of(problem, density, chains, ess, max_draws)
        batch = max(_batchings(problem, effort)[0].size * FEW_CHAINS // chains, 1)
        seed = jax.random.bits(key, (2,), np.uint32)
        return _posterior(problem, density, sample_traced(density, seed, effort, batch))
    effort = Effort.of(problem, density, _chains(problem), ess, max_draws)
    seeds = seeds_for(host_generator(key), 0, 1)
    return _warned(_fit(problem, density, seeds, effort, (Batching(1),))[0])


def fit_many(
    data: Bandpowers | Spectra | Iterable[Bandpowers],
    *,
    key: jax.Array,
    ess: int = MIN_ESS,
    max_draws: int | None = None,
    **options: Any,
) -> Posterior:
    """`fit` for each of a stack or a list of band powers, on all of JAX's cores and devices.

    Args:
        options: those of `fit` that describe the model. A fixed value can be an array, with an
            entry for each fit.

    Returns:
        A `Posterior` with a first axis of fits. A fit's draws depend on its data, its place and the
        key alone. Fits that have not converged are kept and marked, with a `FitWarning`.

    Example:
        fit_many(prior_mocks(100, key=key), key=key).converged.mean()
    """
    if is_traced(*jax.tree.leaves((data, key))):
        raise InputError("fit_many cannot be traced: use jax.vmap of fit")
    if isinstance(data, Spectra):
        data = data.with_changes(d_ell=np.atleast_2d(data.d_ell))
    else:
        data = Bandpowers.stack(data)
    most = MAX_STACK_ESS // max(ess, MIN_ESS)
    enforce([within("the number of fits", len(data.d_ell), 1, most, "what fit_many can hold")])
    return _warned(fit_stack(Problem.of(data, options), key, 0, ess, max_draws))


def fit_stack(
    problem: Problem,
    key: jax.Array,
    start: int,
    ess: int,
    max_draws: int | None,
    finished: Callable[[int], Any] = lambda _: None,
) -> Posterior:
    """The fits that have the places from `start` on, in some longer stack."""
    enforce([within("ess", ess, 1, MAX_ESS // 100, "the range for a stack of fits")])
    density = _prepared(problem)
    # Few chains cannot learn the shape of so many parameters as the foregrounds have.
    effort = Effort.of(problem, density, 8 if problem.split else FEW_CHAINS, ess, max_draws)
    seeds = seeds_for(host_generator(key), start, start + len(problem.data))
    batchings = _batchings(problem, effort)
    return _fit(problem, density, seeds, effort, batchings, finished)


def _warned(posterior: Posterior) -> Posterior:
    for message in posterior.warnings:
        warnings.warn(message, FitWarning, stacklevel=3)
    return posterior


def _prepared(problem: Problem) -> Density:
    if is_traced(problem.data.ell):
        raise InputError("a fit's multipoles must be concrete: close over them")
    density = problem.density(problem.amplitudes, for_sampling=True)
    if not (problem.free or np.any(problem.derived_covariance)):
        raise InputError("every parameter is fixed, so there is nothing to fit")
    return replaced(density, bands=density.bands.whitened())


def _chains(problem: Problem) -> int:
    """For an emulator, or on a GPU, 64 cost little more than one."""
    if isinstance(problem.model, EmulatorModel) or not on_cpu():
        return 64
    return 32 if problem.is_cheap else 16


def _batchings(problem: Problem, effort: Effort) -> tuple[Batching, ...]:
    """For the first attempt and for the rest, which few fits need."""
    on_cpu, on_gpu = 4, (512, 128)  # the integral's Jacobian takes a megabyte a chain
    if problem.is_cheap:  # a GPU's batch holds all its draws
        on_cpu, on_gpu = 16, (15_360 // max(effort.blocks, 3), 256)
    if problem.split:
        on_cpu, on_gpu = 4, (256, 64)
    return tuple(Batching.for_many(on_cpu=on_cpu, on_gpu=size) for size in on_gpu)


def _fit(problem: Problem, density: Density, seeds: Any, *how: Any) -> Posterior:
    """Every array of the result has a first axis of fits, as it would from `vmap`."""
    count, data = len(seeds), problem.data

    def for_each(tree: Any, has_axis: bool = False) -> Any:
        return tree if has_axis else jax.tree.map(partial(_repeated, count), tree)

    def scalars(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: np.broadcast_to(leaf, count), tree)

    fixed, observed, measured = density.own_parts()
    observed = for_each(observed, data.covariance.ndim > 2)._replace(
        data=for_each(observed.data, data.is_stack),
        guide=for_each(observed.guide, data.is_stack),
        offset=scalars(observed.offset),
        chi_squared_left_out=scalars(observed.chi_squared_left_out),
    )
    pairs = zip(measured, problem.published, strict=True)
    own = scalars(fixed), observed, [for_each(x, x.ndim > other.data.ndim) for x, other in pairs]
    with jax.enable_x64(density.bands.needs_float64 or jax.enable_x64.value):
        verdict = sample(density, own, seeds, *how)
    data = problem.given
    data = replaced(
        data,
        d_ell=for_each(data.d_ell, data.is_stack),
        covariance=for_each(data.covariance, data.covariance.ndim > 2),
        truth=scalars(data.truth),
    )
    found = _posterior(problem, for_each(density.shared_parts()).with_parts(own), verdict)
    return replaced(found, data=data, fixed=scalars(found.fixed), bounds=scalars(found.bounds))


def _repeated(count: int, leaf: Any) -> np.ndarray:
    return np.broadcast_to(leaf, (count, *np.shape(leaf)))


def _posterior(problem: Problem, density: Density, verdict: Verdict) -> Posterior:
    return Posterior(
        samples=OrderedDict((name, verdict.samples[name]) for name in problem.reported),
        log_likelihood=verdict.samples[LOG_LIKELIHOOD],
        diverging=verdict.diverging,
        diagnostics=verdict.diagnostics,
        chi_squared=verdict.chi_squared,
        fixed=OrderedDict(problem.prior.fixed),
        bounds=problem.prior.ends,
        data=problem.given,
        foregrounds=tuple(problem.foregrounds),
        density=density,
        setup=problem.setup,
        template=str(problem.template),
        assumptions=problem.assumptions,
        p_value=verdict.p_value,
        catalogue=problem.model.name,
        figures=problem.count - problem.given.ell.size,
        amplitudes=problem.amplitudes,
    )
