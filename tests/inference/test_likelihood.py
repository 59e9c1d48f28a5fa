import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, truncnorm

import jaxksz as jk
from jaxksz.inference.likelihood import draw_between
from jaxksz.inference.marginal import Marginal, marginalise
from jaxksz.inference.problem import Problem
from tests.support import ELL, INTERIOR

log_likelihood, draw = jax.jit(Marginal.log_likelihood), jax.jit(draw_between)


@given(st.floats(-3.5, 2), st.floats(0, 0.95), st.floats(0.06, 0.49), st.floats(-3, 3))
def test_the_float32_likelihood_is_the_dense_gaussians(log10_sigma, correlation, f_esc, pull):
    emulator, mock, sigma = jk.Emulator.load(), jk.mock(INTERIOR), 10**log10_sigma
    noise = sigma**2 * correlation ** abs(np.arange(14)[:, None] - np.arange(14))
    data = jk.Bandpowers(ELL, mock.d_ell, covariance=noise, truth=mock.truth)
    marginal, fits = marginalise(Problem(data))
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
    found = np.asarray(log_likelihood(marginal, fits.in_lanes(2), values))
    np.testing.assert_allclose(np.diff(found), np.diff(expected), rtol=2e-3, atol=0.01)


@given(st.floats(-60, 60), st.floats(0.01, 1000))
def test_amplitudes_are_drawn_from_the_truncated_normal(lower, span):
    shares = (np.arange(200) + 0.5) / 200
    drawn = np.sort(draw(jnp.array([[lower], [lower + span]]), jnp.zeros(1), jnp.ones(1), shares))
    assert abs(truncnorm(lower, lower + span).cdf(drawn) - shares).max() < 0.01


def test_the_most_extreme_random_numbers_land_near_the_peak():
    drawn = draw(jnp.array([[0.0], [10]]), jnp.full(1, 2.9), jnp.full(1, 0.01), jnp.array([0.0, 1]))
    assert np.asarray(drawn) == pytest.approx(2.9, abs=0.06)
