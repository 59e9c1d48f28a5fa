"""Mocks from the very model that a fit assumes: its prior, its noise and its model error."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core.checks import enforce, require_key, whole_number, within
from .._core.module import Module
from .._core.numerics import covariance_root, matmul
from ..likelihoods.truncated import normal_share
from ..models.library import as_model
from ..observation.bandpowers import MAX_COVARIANCE_ENTRIES, Bandpowers
from ..observation.binning import BandNoise, Binning
from ..observation.mocks import check_no_bands, coloured, foregrounds_note, mock_origin
from ..observation.provenance import MadeBy
from ..observation.spectra.spectra import Spectra
from ..observation.surveys import Survey
from ..observation.windows import Windows
from .density import Density
from .problem import Problem, check_options, drawn_names

MAX_BANDS = 500
_BATCH, _BATCH_ENTRIES = 256, 2**21  # the most mocks at a time, and entries in their covariances


def prior_mock(
    *,
    key: jax.Array,
    survey: str | Survey | Spectra = "stage4",
    ell: Any = None,
    delta_ell: Any = None,
    windows: Windows | None = None,
    **options: Any,
) -> Any:
    """One mock, with its truth from the prior and with noise and the model's error drawn.

    It can be traced. The arguments are those of `prior_mocks`.

    Example:
        jax.vmap(lambda key: prior_mock(key=key).truth["tau"])(jax.random.split(key, 100))
    """
    maker = MockMaker(survey, ell, delta_ell, windows, options)
    return maker.packed(*_draw(maker.recipe, require_key(key)))


def prior_mocks(
    count: int,
    *,
    key: jax.Array,
    survey: str | Survey | Spectra = "stage4",
    ell: Any = None,
    delta_ell: Any = None,
    windows: Windows | None = None,
    **options: Any,
) -> Any:
    """The stack of `count` mocks that `sbc` fits. Each depends only on the key and its place.

    Args:
        survey, ell, delta_ell, windows: as for `mock`.
        options: those of `fit` that describe the model. Each mock draws its own data for the
            measurements and likelihoods, which a fit with the very same ones then uses.

    Example:
        prior_mocks(200, key=key, measurements="planck-tau")
    """
    maker = MockMaker(survey, ell, delta_ell, windows, options)
    most = MAX_COVARIANCE_ENTRIES // maker.problem.data.ell.size**2
    return maker.stack(key, 0, whole_number("count", count, 1, most))


class MockRecipe(Module):
    """`shapes` are at the nodes, and `error_root` is for the bands and then elsewhere."""

    density: Density
    binning: Binning
    noise: BandNoise
    shapes: dict[str, Any]
    error_root: Any
    added_variance: Any
    late_errors: Any


class MockMaker:
    def __init__(
        self, survey: Any, ell: Any, delta_ell: Any, windows: Any, options: Mapping[str, Any]
    ) -> None:
        check_options(options)
        model = as_model(options.get("model"), options.get("emulator"))
        given = options.get("model") if options.get("emulator") is None else options["emulator"]
        self._made_by = MadeBy.of(model, given, bool(options.get("sky")))
        self._options: Any = {
            **options,
            "model": model,
            "emulator": None,
            "sky": bool(options.get("sky")),
        }
        if isinstance(survey, Spectra):
            check_no_bands(ell, delta_ell, windows)
            problem = Problem(
                survey.with_changes(observed="", truth={}), **self._options, _mocking=True
            )
            binning, count, self.survey = problem.binning, problem.count, survey.survey
            noise, self._note = BandNoise(0.0, 0.0, problem.data.covariance, None), ""
        else:
            survey = Survey.named(survey)
            binning = Binning.of(model, options.get("template") or "gorce", ell, windows, survey)
            count, self.survey = binning.ell.size, survey.name
            enforce([within("the number of bands", count, 1, MAX_BANDS, "the range for mocks")])
            blank = Bandpowers(
                binning.ell, np.zeros(count), np.ones(count), windows=binning.windows
            )
            problem = Problem(blank, **self._options, _mocking=True)
            noise = binning.noise(survey, problem.setup, delta_ell)
            self._note = foregrounds_note(survey, problem.setup)
        self.problem = problem
        density, root = problem.density(), None
        if (error := density.bands.error) is not None:
            _, among, across = density.elsewhere
            root = covariance_root(np.block([[error, across.T], [across, among]]))
        self._batch = max(min(_BATCH_ENTRIES // count**2, _BATCH), 8)
        self.recipe = MockRecipe(
            density,
            binning,
            noise,
            problem.shapes(),
            root,
            problem.added_variance,
            problem.late_errors(),
        )

    def problem_for(self, data: Bandpowers | Spectra) -> Problem:
        return Problem(data, **self._options)

    def program(self, key: jax.Array) -> bytes:
        """The text of all the arithmetic in a mock."""
        return _draw_many.lower(self.recipe, key, 0, self._batch).as_text().encode()

    def stack(self, key: jax.Array, start: int, stop: int) -> Any:
        """Batches have a fixed size and fixed places, so that each mock's arithmetic is fixed."""
        size = self._batch
        firsts, skipped = range(start - start % size, stop, size), start % size
        batches = [_draw_many(self.recipe, require_key(key), first, size) for first in firsts]
        rows = slice(skipped, skipped + stop - start)
        return self.packed(
            *jax.tree.map(lambda *parts: np.concatenate(parts, dtype=float)[rows], *batches)
        )

    def packed(self, d_ell: Any, errors: Any, truth: dict[str, Any], measured: Any) -> Any:
        problem = self.problem
        pairs = list(zip(problem.published, measured, strict=True))
        rest: Any = pairs.pop()[1] if problem.split else None
        for likelihood, drawn in pairs:
            truth |= {name: drawn[..., i] for i, name in enumerate(drawn_names(likelihood))}
        # As they were given, so that a fit can still compile them in.
        held = {n: x + np.zeros(d_ell.shape[:-1]) for n, x in problem.prior.fixed.items()}
        drawn = "a draw of the prior, the noise and the model's error"
        about: Any = {
            "truth": truth | held,
            "origin": f"{drawn}, as {mock_origin(problem.model)}{self._note}",
            "survey": self.survey,
            "setup": problem.setup,
            "template": problem.template,
            "made_by": self._made_by,
        }
        if problem.split:
            return problem.split.spectra.with_changes(
                d_ell=problem.split.joined(d_ell, rest), **about
            )
        return Bandpowers(problem.data.ell, d_ell, **errors, windows=problem.data.windows, **about)


@jax.jit
def _draw(recipe: MockRecipe, key: Array) -> tuple[Any, ...]:
    """The band powers, their errors, the truth, and the data of each other likelihood."""
    density, binning, prior = recipe.density, recipe.binning, recipe.density.prior
    plain = (
        all(own.density is None or own.is_unbounded for own in prior.marginals.values())
        and not prior.domain.gaps
    )
    candidates, count = 256 if plain else 4096, len(binning.ell)
    errors = 0 if recipe.error_root is None else len(recipe.error_root)
    sizes = [candidates * len(prior.marginals), 1, density.normals[0], count, errors]
    keys = jax.random.split(key, 2 + len(density.others))
    cube, pick, of_derived, of_noise, of_error, of_late = jnp.split(
        jax.random.normal(keys[0], (sum(sizes) + len(recipe.late_errors),)), np.cumsum(sizes)
    )
    cube = normal_share(cube).reshape(candidates, -1)
    values = prior.draw(cube, normal_share(pick[0]), keys[1]) | prior.fixed

    prediction = density.predict(values)
    spectrum = prediction.total[: density.nodes]
    spectrum += sum(values[name] * shape for name, shape in recipe.shapes.items())
    for term in density.bands.varying:
        spectrum += values[term.name] * term(np.array(density.bands.nodes), values)
    stated = recipe.noise.errors(spectrum)
    known = density.with_foregrounds(values)
    bands, elsewhere = density.of_bands(prediction, known), jnp.zeros(())
    d_ell, extra = (
        matmul(of_late, recipe.late_errors) + density.bands.observed.data - bands.residual,
        recipe.added_variance,
    )
    if "sigma" in stated:
        d_ell += jnp.sqrt(stated["sigma"] ** 2 + extra) * of_noise
    else:
        d_ell += coloured(of_noise, stated["covariance"] + jnp.diag(extra))
    if errors:
        in_bands, elsewhere = jnp.split(matmul(recipe.error_root, of_error), [count])
        d_ell += bands.uncertain * in_bands
    sky = density.sky(prediction, values, of_derived, elsewhere)
    pairs = zip(density.each_other(sky), keys[2:], strict=True)
    measured = [jnp.ravel(other.draw(key, own, known)).astype(float) for (other, own), key in pairs]
    return d_ell, stated, density.reported(sky, values) | {"a_bias": 1.0} | values, measured


@partial(jax.jit, static_argnums=3)
def _draw_many(recipe: MockRecipe, key: Array, first: Any, size: int) -> tuple[Any, ...]:
    return jax.vmap(lambda i: _draw(recipe, jax.random.fold_in(key, i)))(first + jnp.arange(size))
