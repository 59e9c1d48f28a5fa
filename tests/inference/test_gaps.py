"""Fits on a domain with a corner cut out."""

import dataclasses

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density

import jaxksz as jk
from tests.support import toy_catalogue

KEY = jax.random.key(0)
# In the unit cube: where both parameters are above the middle of their ranges.
CORNER = ((1, 0, 0.5), (0, 1, 0.5))


@pytest.fixture(scope="module")
def whole(toy_training):
    error = jk.ModelError(0.08**2 * np.eye(8), 1e-4 * np.eye(3))
    return dataclasses.replace(toy_training.emulator, held_out_error=error)


@pytest.fixture(scope="module")
def cut(whole):
    return dataclasses.replace(whole, domain=dataclasses.replace(whole.domain, gaps=(CORNER,)))


def at(emulator, *cube):
    return {name: float(x) for name, x in emulator.domain.from_cube(np.array(cube)).items()}


def in_corner(emulator, samples):
    return (emulator.domain.to_cube(samples) > 0.5001).all(axis=-1)


@pytest.mark.slow
def test_the_posterior_is_the_uncut_one_without_its_draws_in_the_corner(whole, cut):
    data = jk.mock(at(whole, 0.6, 0.6), emulator=whole, setup="optimistic")
    everywhere = jk.fit(data, key=KEY, emulator=whole, ess=30_000).samples
    kept, posterior = ~in_corner(whole, everywhere), jk.fit(data, key=KEY, emulator=cut)
    assert 0.2 < kept.mean() < 0.8
    assert not in_corner(cut, posterior.samples).any()
    assert not in_corner(cut, posterior.prior_samples).any()
    for name, draws in posterior.samples.items():
        ours, expected = (
            np.quantile(x, [0.16, 0.5, 0.84]) for x in (draws, everywhere[name][kept])
        )
        np.testing.assert_allclose(ours, expected, atol=0.08 * draws.std())


@pytest.mark.filterwarnings("ignore:POOR FIT")
@pytest.mark.slow
def test_data_from_deep_in_the_corner_do_not_draw_a_fit_into_it(whole, cut):
    posterior = jk.fit(jk.mock(at(whole, 0.8, 0.9), emulator=whole), key=KEY, emulator=cut, ess=400)
    assert posterior.converged and not in_corner(cut, posterior.samples).any()


def test_the_emulator_the_prior_and_the_numpyro_model_refuse_the_corner(cut, tmp_path):
    cut.save(tmp_path / "cut.h5")
    emulator, outside = jk.Emulator.load(tmp_path / "cut.h5"), at(cut, 0.7, 0.7)
    with pytest.raises(jk.InputError, match="in a corner that holds no run"):
        emulator(outside, 3000)
    assert np.isnan(jax.jit(emulator)(outside, 3000.0).patchy)

    data = jk.mock(at(cut, 0.3, 0.7), emulator=emulator)
    for held in {"fixed": outside}, {"fixed": {"height": 2}, "bounds": {"tilt": (-0.3, -0.1)}}:
        with pytest.raises(jk.InputError, match="leave only a corner"):
            jk.fit(data, key=KEY, emulator=emulator, **held)
    others = {"a_hksz": 2.9, "derived_error": np.zeros(3)}
    inner, outer = (
        log_density(jk.numpyro_model, (data,), {"emulator": emulator}, point | others)[0]
        for point in (at(cut, 0.3, 0.7), outside)
    )
    assert np.isfinite(inner) and outer == -np.inf


def test_parameters_varied_one_at_a_time_are_not_trained():
    line, middle = np.linspace(0, 1, 200), np.full(200, 0.5)
    cross = {"first": np.r_[line, middle], "second": np.r_[middle, line]}
    with pytest.raises(jk.InputError, match="next to no volume"):
        jk.train(toy_catalogue(parameters=cross), key=KEY)
