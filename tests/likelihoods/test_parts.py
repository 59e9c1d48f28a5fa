"""Measurements, priors, terms and users' likelihoods, against closed forms and reweighting."""

from typing import ClassVar

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density
from scipy import stats

import jaxksz as jk
from jaxksz.inference.problem import Problem
from tests.references.posterior import late_covariance
from tests.support import ELL, INTERIOR

KEY = jax.random.key(0)
LINE = jk.Model(
    lambda p, ell: {"patchy": p["a"] + p["b"] * ell / 3000, "sum": p["a"] + p["b"]},
    {"a": (0, 4), "b": (-1, 1)},
    error={"patchy": 0.05},
)
POISSON = jk.SpectralTerm("a_poisson", lambda ell: (ell / 3000) ** 2, dist.Normal(0.01, 0.02))
DUST = jk.SpectralTerm(
    "a_dust",
    lambda ell, tilt: (ell / 3000) ** tilt,
    dist.HalfNormal(0.1),
    {"tilt": dist.Uniform(-1.0, -0.5)},
)


class NeutralFraction(jk.AbstractLikelihood):
    nuisances: ClassVar = {"gain": dist.LogNormal(0, 0.1)}

    def distribution(self, prediction, parameters):
        return dist.Normal(parameters["gain"] * (1 - prediction.x_hii(6.3)), 0.1)


class PatchyPower(jk.AbstractLikelihood):
    ell = (2500, 5000)

    def distribution(self, prediction, parameters):
        return dist.Normal(prediction.patchy, 0.01)


def assert_reweighted(posterior, draws, weights):
    for name, values in draws.items():
        mean, sigma = np.average(values, weights=weights), np.cov(values, aweights=weights) ** 0.5
        assert posterior.samples[name].mean() == pytest.approx(mean, abs=0.07 * sigma), name
        assert posterior.samples[name].std() == pytest.approx(sigma, rel=0.06), name


def emulated_prior(count=100_000):
    """Draws with f_x and r_hs at `INTERIOR`'s, and the model's error in the history."""
    emulator, rng = jk.Emulator.load(), np.random.default_rng(0)
    draws = emulator.domain.from_cube(rng.random((count, 5)))
    del draws["f_x"], draws["r_hs"]
    found = emulator(INTERIOR | draws, [2500, 3000, 5000])
    scatter = np.exp(rng.multivariate_normal(np.zeros(3), emulator.error.derived, count)).T
    derived = scatter * [found.tau, found.z_mid, found.duration]
    return draws | dict(zip(("tau", "z_mid", "duration"), derived, strict=True)), found


@pytest.mark.slow
def test_every_kind_of_figure_and_prior_reweights_the_flat_prior():
    draws, found = emulated_prior()
    gain = np.random.default_rng(1).lognormal(0, 0.1, len(found.tau))

    def neutral(z):
        moved = found.z_mid + (z - draws["z_mid"]) * found.duration / draws["duration"]
        return 1 - np.asarray(jax.vmap(lambda h, z: h.x_hii(z))(found.histories, moved))

    pair = np.column_stack([draws["tau"], draws["log10_m_min"]])
    covariance = np.outer([0.004, 0.4], [0.004, 0.4]) * [[1, -0.6], [-0.6, 1]]
    weights = stats.multivariate_normal([0.044, 8.8], covariance).pdf(pair)
    weights *= stats.norm.pdf(
        (draws["duration"] - 0.6) / np.where(draws["duration"] > 0.6, 0.2, 0.05)
    )
    weights *= stats.norm.cdf((0.4 - neutral(5.9)) / 0.1) * stats.norm(
        gain * neutral(6.3), 0.1
    ).pdf(0.4)
    weights *= stats.beta(2, 6).pdf(draws["f_esc"])

    correlated = {"tau": (0.044, 0.004), "log10_m_min": (8.8, 0.4)}
    posterior = jk.fit(
        key=KEY,
        model="stand-in",
        sky=False,
        fixed={"f_x": 1.5, "r_hs": 0.4},
        measurements=[
            jk.Constraint(correlated, correlation=[[1, -0.6], [-0.6, 1]]),
            jk.Constraint({"duration": (0.6, 0.05, 0.2), "x_HI(5.9)": jk.Limit(0.4, 0.1)}),
        ],
        likelihoods=NeutralFraction(0.4),
        priors={"f_esc": dist.Beta(2, 6)},
    )
    assert_reweighted(posterior, draws | {"gain": gain}, weights)
    prior = stats.beta(2, 6)
    shares = (prior.cdf(posterior.prior_samples["f_esc"]) - prior.cdf(0.05)) / np.ptp(
        prior.cdf([0.05, 0.5])
    )
    assert stats.kstest(shares, "uniform").statistic < 0.02


def linear_posterior(data, columns, prior_mean, prior_precision):
    """For `LINE` at a = 2 and b = 0, with its error at the true spectrum."""
    covariance = data.covariance + 0.1**2
    precision = columns @ np.linalg.solve(covariance, columns.T) + np.diag(prior_precision)
    pull = columns @ np.linalg.solve(covariance, data.d_ell - 2) + prior_mean * prior_precision
    return np.linalg.solve(precision, pull), np.linalg.inv(precision).diagonal() ** 0.5


def test_several_linear_terms_have_the_closed_form_in_fit_and_in_fisher():
    ripple = jk.SpectralTerm("a_ripple", lambda ell: np.sin(ell / 500), dist.Normal(0, 1))
    point, terms = {"a": 2, "b": 0, "a_poisson": 0.03, "a_ripple": 0.1}, [POISSON, ripple]
    options = {"model": LINE, "terms": terms, "setup": "optimistic"}
    data = jk.mock(point, survey="so-lat", **options)
    columns = np.array([jk.late_template(ELL), (ELL / 3000) ** 2, np.sin(ELL / 500)])
    np.testing.assert_allclose(data.d_ell, 2 + [2.9, 0.03, 0.1] @ columns, rtol=1e-6)
    priors = np.array([0, 0.01, 0]), np.array([0, 0.02**-2, 1])
    options |= {"fixed": {"a": 2, "b": 0}}
    summary, forecast = (
        jk.fit(data, key=KEY, **options).summary(),
        jk.fisher(point, survey="so-lat", **options),
    )
    expected = linear_posterior(data, columns, *priors)
    for name, mean, sigma in zip(["a_hksz", "a_poisson", "a_ripple"], *expected, strict=True):
        assert summary[name].mean == pytest.approx(mean, abs=0.05 * sigma)
        assert [summary[name].sigma, forecast.sigma[name]] == pytest.approx([sigma] * 2, rel=0.03)


@pytest.mark.slow
def test_a_likelihood_on_the_spectrum_shares_the_bands_model_error():
    """Measuring the patchy power is then the same as two more bands with no template."""
    data, emulator = jk.mock(INTERIOR, survey="so-lat", setup="optimistic"), jk.Emulator.load()
    seen = 1.05 * np.asarray(emulator(INTERIOR, [2500, 5000]).patchy)
    options = {"likelihoods": PatchyPower(seen), "fixed": INTERIOR, "setup": "optimistic"}
    summary = jk.fit(data, key=KEY, **options).summary()
    ell = np.append(ELL, [2500, 5000])
    patchy, template = (
        np.asarray(emulator(INTERIOR, ell).patchy),
        np.append(jk.late_template(ELL), [0, 0]),
    )
    covariance = np.outer(patchy, patchy) * emulator.fractional_covariance(ell)
    weights = np.linalg.solve(
        covariance + np.diag(np.append(data.sigma, [0.01] * 2) ** 2), template
    )
    sigma = (weights @ template) ** -0.5
    mean = sigma**2 * weights @ (np.append(data.d_ell, seen) - patchy)
    forecast = jk.fisher(INTERIOR, survey="so-lat", **options)
    assert summary["a_hksz"].mean == pytest.approx(mean, abs=0.05 * sigma)
    assert [summary["a_hksz"].sigma, forecast.sigma["a_hksz"]] == pytest.approx(
        [sigma] * 2, rel=0.03
    )


@pytest.mark.slow
def test_sbc_passes_with_every_kind_of_part():
    figures = {"tau": (0.05, 0.002, 0.005), "x_hii(7)": jk.Limit(0.3, 0.1, upper=False)}
    report = jk.sbc(
        fits=128,
        key=KEY,
        progress=False,
        survey="so-lat",
        terms=[POISSON, DUST],
        likelihoods=NeutralFraction(0.4),
        measurements=jk.Constraint(figures),
        priors={"f_esc": dist.Normal(0.2, 0.03), "a_hksz": dist.Normal(3, 1)},
    )
    assert not report.flagged and report.unconverged <= 2
    assert {"a_poisson", "a_dust", "tilt", "gain", "log_likelihood"} <= {*report.ranks}
    assert report.truth["f_esc"].std() == pytest.approx(0.03, rel=0.2)


def test_the_numpyro_model_has_every_part_as_a_site():
    data = jk.Bandpowers(ELL, np.full(14, 5.0), np.full(14, 0.2))
    options = {"model": LINE, "terms": [POISSON, DUST], "priors": {"a": dist.Normal(2, 0.5)}}

    def expected(a, b, a_hksz, a_poisson, a_dust, tilt):
        x = ELL / 3000
        mean = a + b * x + a_hksz * jk.late_template(ELL) + a_poisson * x**2 + a_dust * x**tilt
        covariance = (
            0.04 * np.eye(14) + late_covariance(ELL) + 0.05**2 * np.outer(a + b * x, a + b * x)
        )
        priors = stats.norm([2, 0.01, 0], [0.5, 0.02, 0.1]).logpdf([a, a_poisson, a_dust]).sum()
        return stats.multivariate_normal(mean, covariance).logpdf(data.d_ell) + priors

    names = "a", "b", "a_hksz", "a_poisson", "a_dust", "tilt"
    points = [(2.0, 0.1, 2.5, 0.0, 0.1, -0.7), (2.5, -0.2, 3.0, 0.02, 0.05, -0.9)]
    density = jax.jit(lambda p: log_density(jk.numpyro_model, (data,), options, p)[0])
    found = [density(dict(zip(names, point, strict=True))) for point in points]
    assert found[0] - found[1] == pytest.approx(
        expected(*points[0]) - expected(*points[1]), abs=0.01
    )


def test_a_mocks_draw_replaces_only_the_very_measurement_that_was_mocked():
    mock = jk.prior_mock(key=KEY, measurements="planck-tau")
    (drawn,) = Problem(mock, measurements="planck-tau").others
    assert drawn.data != 0.0544 and abs(drawn.data - mock.truth["tau"]) < 4 * 0.0073
    (own,) = Problem(mock, measurements=jk.Constraint({"tau": (0.07, 0.0005)})).others
    assert own.data == 0.07


@pytest.mark.parametrize(
    "options, message",
    [
        (lambda: {"priors": {"a": 3}}, "must be a NumPyro distribution"),
        (lambda: {"priors": {"a": dist.Poisson(2)}}, "one continuous number"),
        (lambda: {"priors": {"a": dist.Uniform(5, 6)}}, "no mass in the range"),
        (lambda: {"priors": {"c": dist.Normal()}}, "unknown parameter 'c'"),
        (lambda: {"terms": jk.SpectralTerm("a", np.cos, dist.Normal())}, "the name a is taken"),
        (lambda: {"terms": np.cos}, "must be a SpectralTerm"),
        (lambda: {"likelihoods": [np.cos]}, "must be an AbstractLikelihood"),
        (lambda: {"likelihoods": PatchyPower([1, np.nan])}, "data must be finite"),
        (lambda: {"measurements": jk.Constraint({"x_hi(7)": (0.5, 0.1)})}, "needs a history"),
        (
            lambda: {"measurements": jk.Constraint({"a": (1, 1, 2)}, correlation=[[1]])},
            "only figures",
        ),
        (
            lambda: {
                "measurements": jk.Constraint(
                    {"a": (1, 1), "b": (0, 1)}, correlation=np.ones((2, 2))
                )
            },
            "positive definite",
        ),
    ],
)
def test_bad_parts_are_refused(options, message):
    with pytest.raises(jk.InputError, match=message):
        jk.fit(jk.Bandpowers([3000], [3.0], [0.5]), model=LINE, key=KEY, **options())
