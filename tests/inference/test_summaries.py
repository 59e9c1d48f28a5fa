import arviz
import jax
import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import expon, norm

import jaxksz as jk
from jaxksz.inference.results.summaries import (
    ci68_plus,
    estimate,
    flattening_weights,
    shortest_interval,
)
from jaxksz.samplers.diagnostics import diagnose
from tests.support import FIDUCIAL, INTERIOR

NONE_DIVERGED = np.zeros((8, 1000), bool)


def chains(correlation=0.5):
    return lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(8, 1000)))


def test_ci68_plus_and_b_star_of_an_exponential():
    samples = -np.log1p(-(np.arange(10**5) + 0.5) / 10**5)
    half = max(1 + np.log(0.84), -np.log(0.16) - 1)
    assert ci68_plus(samples) == pytest.approx(2 * half, rel=1e-3)
    assert estimate(samples, 0.5, conservative=True).bias == pytest.approx(0.5 / half, rel=1e-3)
    assert estimate(samples, None, conservative=False)[:2] == pytest.approx((1, 1), rel=1e-3)


@pytest.mark.parametrize("level", [0.68, 0.95])
def test_shortest_intervals_of_closed_forms(level):
    shares = (np.arange(10**5) + 0.5) / 10**5
    lower, upper = shortest_interval(
        np.array([expon.ppf(shares), norm.ppf(shares) + 9]), level, (0, 99)
    )
    assert lower[0] == 0 and upper[0] == pytest.approx(expon.ppf(level), rel=1e-3)
    assert (lower[1], upper[1]) == pytest.approx(norm.interval(level, loc=9), rel=1e-3)


def test_an_interval_reaches_a_truth_on_the_priors_edge():
    posterior = jk.fit(
        jk.mock(INTERIOR | {"f_esc": 0.05}, setup="optimistic"), key=jax.random.key(0)
    )
    assert posterior.interval()["f_esc"][0] == 0.05 and "0.05 to" in repr(posterior)
    assert posterior.summary()["f_esc"].bias > 1


def test_flattening_recovers_the_likelihood():
    rng = np.random.default_rng(0)
    prior = rng.triangular(0, 1, 1, 400_000)
    posterior = prior[rng.random(prior.size) < np.exp(-(((prior - 0.5) / 0.1) ** 2) / 2)]
    assert posterior.mean() == pytest.approx(0.52, abs=2e-3)
    flat = estimate(posterior, 0.5, conservative=True, weights=flattening_weights(posterior, prior))
    assert (flat.mean, flat.sigma) == pytest.approx((0.5, 0.1), abs=2e-3)


def test_diagnostics_match_arviz_and_the_closed_form():
    found = diagnose([np.exp(chains())], NONE_DIVERGED)
    assert found.converged
    assert found.ess_min == pytest.approx(8000 / 3, rel=0.1)
    assert found.ess_min == pytest.approx(float(arviz.ess(chains())), rel=0.03)
    assert found.r_hat_max == pytest.approx(float(arviz.rhat(np.exp(chains()))), abs=1e-3)


@pytest.mark.parametrize(
    "bad",
    [
        chains() + (np.arange(8) == 0)[:, None],
        chains() * (1 + 3 * (np.arange(8) == 0))[:, None],
        chains() + np.linspace(0, 2, 1000),
        chains(0.99),
        np.ones((8, 1000)),
        chains() * np.nan,
    ],
    ids=["shifted", "wider", "drifting", "slow", "stuck", "nan"],
)
def test_bad_chains_never_pass(bad):
    assert not diagnose([chains(), bad], NONE_DIVERGED).converged


def test_one_divergence_fails():
    assert not diagnose([chains()], np.arange(8000).reshape(8, -1) == 0).converged


def test_the_papers_statistics_come_on_request():
    posterior = jk.fit(jk.mock(FIDUCIAL, setup="optimistic"), key=jax.random.key(0))
    draws = posterior.samples["log10_tau_sf"]
    plain, paper = posterior.summary(), posterior.summary(paper_statistics=True)
    assert plain["log10_tau_sf"][:3] == pytest.approx((draws.mean(), draws.std(), 1.28))
    assert paper["log10_tau_sf"].mean < plain["log10_tau_sf"].mean - 0.01
    assert "CI68+" in repr(paper) and "not LoReLi II" in repr(plain)


def test_arviz_gets_the_draws_and_the_catalogue(posterior):
    converted = posterior.to_arviz()
    np.testing.assert_equal(converted.posterior["tau"].values, posterior.samples["tau"])
    assert converted.posterior.attrs["catalogue"] == posterior.catalogue
    assert float(arviz.rhat(converted)["f_esc"]) < 1.01


def test_a_saved_posterior_opens_whole(posterior, tmp_path):
    posterior.save(tmp_path / "p.h5")
    loaded = jk.Posterior.load(tmp_path / "p.h5")
    np.testing.assert_equal(loaded.samples, posterior.samples)
    np.testing.assert_equal(loaded.data.covariance, posterior.data.covariance)
    assert repr(loaded.summary(paper_statistics=True)) == repr(
        posterior.summary(paper_statistics=True)
    )
