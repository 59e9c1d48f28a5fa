import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import multivariate_normal, truncnorm

import jaxksz as jk
from jaxksz.inference.density import Density
from jaxksz.inference.problem import Problem
from jaxksz.likelihoods.gaussian import Gaussian, solve, solve_quickly
from jaxksz.likelihoods.truncated import draw_between
from tests.support import ELL, INTERIOR

log_likelihood, draw = jax.jit(jax.vmap(Density.log_likelihood, (None, 0))), jax.jit(draw_between)


@given(st.floats(-3.5, 2), st.floats(0, 0.95), st.floats(0.06, 0.49), st.floats(-3, 3))
def test_the_float32_likelihood_is_the_dense_gaussians(log10_sigma, correlation, f_esc, pull):
    emulator, mock, sigma = jk.Emulator.load(), jk.mock(INTERIOR), 10**log10_sigma
    noise = sigma**2 * correlation ** abs(np.arange(14)[:, None] - np.arange(14))
    data = jk.Bandpowers(ELL, mock.d_ell, covariance=noise, truth=mock.truth)
    values = {"f_esc": np.array([0.2, f_esc]), "a_hksz": np.array([2.9, 2.9 + 0.01 * pull])}
    values |= {name: np.full(2, INTERIOR[name]) for name in ("log10_tau_sf", "log10_m_min")}

    patchy = np.asarray(emulator(INTERIOR | {"f_esc": values["f_esc"]}, ELL).patchy, float)
    expected = [
        multivariate_normal(
            m + a * jk.late_template(ELL),
            noise + np.outer(m, m) * emulator.fractional_covariance(ELL),
        ).logpdf(data.d_ell)
        for m, a in zip(patchy, values["a_hksz"], strict=True)
    ]
    found = np.asarray(
        log_likelihood(Problem(data, setup="optimistic").density(["a_hksz"]), values)
    )
    np.testing.assert_allclose(np.diff(found), np.diff(expected), rtol=2e-3, atol=0.01)


def example(seed, with_error=True, size=6):
    rng = np.random.default_rng(seed)
    roots, bounds = rng.normal(size=(2, size, size + 3)), np.sort(rng.normal(size=2))
    noise, error = roots @ roots.mT / size
    errors = (noise, rng.normal(size=size), error) if with_error else (None, None, None)
    return Gaussian(rng.normal(size=size), rng.normal(size=(3, size)), np.ones(3), bounds, *errors)


@pytest.mark.parametrize("with_error, size", [(True, 6), (False, 6), (True, 60)])
def test_several_amplitudes_are_integrated_out_as_by_quadrature(with_error, size, float64):
    for seed in range(5):
        given = example(seed, with_error, size)
        first, rest = given.columns[0], given.columns[1:]
        others = multivariate_normal(cov=given.covariance() + rest.T @ rest)

        def integrand(a, given=given, first=first, others=others):
            return others.pdf(given.residual - a * first) * np.exp(-(a**2) / 2)

        expected = np.log(quad(integrand, *given.bounds, epsabs=0)[0]) + (size - 1) / 2 * np.log(
            2 * np.pi
        )
        assert solve(given).log_marginal == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_the_quick_gradient_is_jaxs_own_under_nested_vmaps(float64):
    given, shifts = example(0), np.random.default_rng(1).normal(size=(3, 2, 6)) / 5

    def slopes(solver, vary_noise):
        def value(shift, scale):
            moved = given._replace(residual=shift, columns=given.columns + shift)
            moved = moved._replace(uncertain=given.uncertain * jnp.exp(shift))
            scale = scale + vary_noise * shift[0] ** 2 if vary_noise else scale
            return solver(moved._replace(noise=scale * given.noise)).log_marginal

        return jax.jit(jax.vmap(jax.vmap(jax.grad(value), (0, None))))(shifts, np.arange(1.0, 4))

    for vary_noise in 0, 1:
        expected = slopes(solve, vary_noise)
        np.testing.assert_allclose(slopes(solve_quickly, vary_noise), expected, atol=1e-7)


@given(st.floats(-60, 60), st.floats(0.01, 1000))
def test_amplitudes_are_drawn_from_the_truncated_normal(lower, span):
    shares = (np.arange(200) + 0.5) / 200
    drawn = np.sort(draw(jnp.array([[lower], [lower + span]]), jnp.zeros(1), jnp.ones(1), shares))
    assert abs(truncnorm(lower, lower + span).cdf(drawn) - shares).max() < 0.01


def test_the_most_extreme_random_numbers_land_near_the_peak():
    drawn = draw(jnp.array([[0.0], [10]]), jnp.full(1, 2.9), jnp.full(1, 0.01), jnp.array([0.0, 1]))
    assert np.asarray(drawn) == pytest.approx(2.9, abs=0.06)
