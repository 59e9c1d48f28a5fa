import jax
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy.stats import kstest, truncnorm

import jaxksz as jk
from jaxksz._core.checks import require_key
from jaxksz.inference import sampling
from jaxksz.inference.model import model
from jaxksz.inference.problem import Problem
from tests.references.posterior import moments
from tests.support import ELL, FIDUCIAL, INTERIOR, toy_patchy

KEY = jax.random.key(0)
AROUND_TRUTH = np.linspace(1.7, 4.2, 200)


def assert_moments(posterior, expected, other_ess=np.inf):
    """Within 4.5 Monte Carlo errors; widths mix more slowly than means, so theirs is wider."""
    error = np.sqrt(1 / posterior.diagnostics.ess_min + 1 / other_ess)
    assert set(posterior.samples) == set(expected)
    for name, (mean, sigma) in expected.items():
        assert posterior.samples[name].mean() == pytest.approx(mean, abs=4.5 * error * sigma), name
        assert posterior.samples[name].std() == pytest.approx(sigma, rel=4.5 * 1.2 * error), name


def with_errors(data, **errors):
    return jk.Bandpowers(data.ell, data.d_ell, truth=data.truth, **errors)


@pytest.mark.slow
@pytest.mark.parametrize("survey", ["so-lat", "stage4"])
@pytest.mark.parametrize("setup", ["paper", "realistic"])
def test_the_forecast_matches_quadrature(setup, survey, precision):
    data = jk.loreli_mock(survey=survey, setup=setup)
    posterior = jk.fit(data, key=KEY, ess=30_000)
    assert posterior.diagnostics.ess_min >= 30_000
    grid = np.linspace(2.75, 3.1, 120) if setup == "paper" else AROUND_TRUTH
    assert_moments(posterior, moments(data, setup, a_hksz_grid=grid))


@pytest.mark.slow
def test_a_full_covariance_and_a_cut_strip_match_quadrature():
    mock = jk.mock(INTERIOR, key=jax.random.key(3))
    correlation = 0.6 ** abs(np.arange(14)[:, None] - np.arange(14))
    data = with_errors(mock, covariance=np.outer(mock.sigma, mock.sigma) * correlation)
    posterior = jk.fit(data, key=KEY, ess=20_000, bounds={"log10_tau_sf": (1.2, 1.6)})
    expected = moments(
        data, "realistic", a_hksz_grid=AROUND_TRUTH, tau_sf_bounds=(1.2, 1.6), nodes=30
    )
    assert_moments(posterior, expected)


@pytest.mark.slow
def test_a_covariance_too_singular_for_float32_matches_quadrature(float32):
    mock = jk.mock(INTERIOR, key=jax.random.key(3))
    data = with_errors(mock, covariance=mock.covariance + 1e3 * np.outer(ELL, ELL) / 3000**2)
    expected = moments(data, "realistic", a_hksz_grid=np.linspace(0.5, 6, 200))
    assert_moments(jk.fit(data, key=KEY, ess=20_000), expected)
    assert not jax.enable_x64.value


def test_an_amplitude_on_its_bound_matches_quadrature():
    data = jk.mock(INTERIOR, survey="so-lat", a_hksz=0)
    grid = (np.arange(150) + 0.5) * 6e-3
    assert_moments(jk.fit(data, key=KEY, ess=20_000), moments(data, "realistic", a_hksz_grid=grid))


@pytest.mark.slow
def test_many_bands_match_quadrature():
    data = jk.mock(INTERIOR, ell=np.arange(1000, 10000, 150), key=jax.random.key(1))
    posterior = jk.fit(data, key=KEY, ess=10_000)
    assert_moments(posterior, moments(data, "realistic", a_hksz_grid=AROUND_TRUTH[::2], nodes=16))
    assert 30 < posterior.chi_squared < 90


@pytest.mark.parametrize(
    "options",
    [
        {"setup": "paper"},
        {"free": ["f_x", "r_hs"], "fixed": {"log10_tau_sf": 1.45}, "template": "shaw"},
    ],
)
@pytest.mark.slow
def test_stock_nuts_on_the_public_model_agrees(options):
    data = jk.mock(INTERIOR, setup="paper", template=options.get("template", "gorce"))
    options = {"setup": "realistic"} | options
    sampler = MCMC(
        NUTS(jk.numpyro_model, dense_mass=True, target_accept_prob=0.9),
        num_warmup=600, num_samples=6000, progress_bar=False,
    )  # fmt: skip
    sampler.run(KEY, data, **options)
    draws = {n: np.asarray(x) for n, x in sampler.get_samples().items() if x.ndim == 1}
    expected = {name: (x.mean(), x.std()) for name, x in draws.items()}
    assert_moments(jk.fit(data, key=KEY, ess=20_000, **options), expected, other_ess=2000)


@pytest.mark.filterwarnings("ignore:Out-of-support")
@pytest.mark.parametrize("change", [{"f_esc": 0.6}, {"a_hksz": -0.1}, {"log10_tau_sf": 1.0}])
def test_the_public_model_has_no_density_outside_the_prior(change):
    point = {"log10_tau_sf": 1.4, "log10_m_min": 8.5, "f_esc": 0.3, "a_hksz": 2.9, "a_bias": 1.0}
    data = jk.mock(FIDUCIAL, setup="paper")

    def density(point):
        return log_density(jk.numpyro_model, (data,), {}, point)[0]

    assert np.isfinite(density(point))
    assert density(point | change) == jax.jit(density)(point | change) == -np.inf


@pytest.mark.parametrize(
    "a_hksz, options", [(2.9, {}), (0, {"setup": "paper"}), (2.9, {"fixed": {"a_hksz": 2.9}})]
)
def test_the_hand_derived_gradient_matches_differences(a_hksz, options, float64):
    problem = Problem(jk.mock(INTERIOR, a_hksz=a_hksz), **options)
    density = problem.density(problem.amplitudes)
    energy = jax.jit(lambda x: log_density(model, (density,), {}, {"position": x})[0])
    point = np.array([0.3, -0.5, 0.8])
    differences = [(energy(point + h) - energy(point - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(jax.grad(energy)(point), differences, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_data_without_information_return_the_prior():
    data = with_errors(jk.mock(FIDUCIAL), sigma=np.full(14, 1e8))
    samples = {n: x[:, ::5].ravel() for n, x in jk.fit(data, key=KEY, free=["f_x"]).samples.items()}
    flat = [
        (samples["f_esc"] - 0.05) / 0.45,
        (samples["log10_m_min"] - 8) / 1.6,
        (samples["log10_tau_sf"] + 0.383 * samples["log10_m_min"] - 4.54) / 0.55,
        (np.log10(samples["f_x"]) + 1) / 2,
        samples["a_hksz"] / 10,
    ]
    assert min(kstest(values, "uniform").pvalue for values in flat) > 1e-3


def test_with_the_galaxies_fixed_the_amplitude_is_a_truncated_normal():
    data = with_errors(jk.mock(FIDUCIAL, a_hksz=0.1), sigma=np.ones(14))
    posterior = jk.fit(data, key=KEY, setup="paper", fixed=FIDUCIAL | {"a_bias": 1})
    width = np.sum(jk.late_template(ELL) ** 2) ** -0.5
    expected = truncnorm(-0.1 / width, np.inf, 0.1, width)
    assert kstest(posterior.samples["a_hksz"].ravel(), expected.cdf).pvalue > 1e-3
    assert posterior.fixed == FIDUCIAL | {"a_bias": 1}


def test_f_x_and_r_hs_are_held_at_a_mocks_truth_and_free_on_the_sky():
    mock = jk.mock(INTERIOR)
    assert Problem(mock).prior.fixed == {"f_x": 1.5, "r_hs": 0.4}
    assert not Problem(jk.Bandpowers(ELL, mock.d_ell, mock.sigma), model="stand-in").prior.fixed


def test_a_mock_is_fitted_in_its_own_set_up_and_template():
    posterior = jk.fit(jk.mock(FIDUCIAL, setup="paper", template="shaw"), key=KEY)
    assert (posterior.setup.name, posterior.template) == ("paper", "shaw")


def test_band_powers_that_overflow_are_refused():
    with pytest.raises(jk.InputError, match="overflows"):
        jk.fit(jk.Bandpowers(ELL, np.full(14, 1e30), np.ones(14)), key=KEY)


def test_fitting_b_leaves_nothing_for_a_and_compiles_nothing(compilations):
    first = jk.fit(jk.mock(FIDUCIAL), key=KEY)
    other = jk.mock(INTERIOR, survey="so-lat")
    compilations.clear()
    between = jk.fit(other, key=KEY, ess=20_000, fixed={"f_x": 2})
    again = jk.fit(jk.mock(FIDUCIAL), key=KEY)
    assert not compilations
    np.testing.assert_equal(again.samples, first.samples)
    assert between.samples["tau"].mean() < first.samples["tau"].mean() - 0.002


@pytest.mark.slow
def test_any_emulator_is_fitted_even_when_the_posterior_is_tiny(toy_training):
    ell = np.geomspace(1000, 10000, 10)
    data = jk.Bandpowers(
        ell, toy_patchy(1.5, -0.7, ell) + 2 * jk.late_template(ell), np.full(10, 1e-3)
    )
    summary = jk.fit(
        data, key=KEY, emulator=toy_training.emulator, setup="optimistic", sky=False
    ).summary()
    for name, truth in {"height": 1.5, "tilt": -0.7, "a_hksz": 2}.items():
        assert abs(summary[name].mean - truth) < 3 * summary[name].sigma < 0.1


@pytest.mark.parametrize(
    "d_ell", [20 * np.ones(14), 3 + 0.3 * (-1) ** np.arange(14), -np.ones(14), 1e3 * np.ones(14)]
)
@pytest.mark.slow
def test_a_fit_says_when_the_model_cannot_describe_the_data(d_ell):
    with pytest.warns(jk.FitWarning) as caught:
        posterior = jk.fit(
            jk.Bandpowers(ELL, d_ell, np.full(14, 0.01)), key=KEY, model="stand-in", max_draws=500
        )
    assert any("cannot describe the data" in str(warning.message) for warning in caught)
    assert not posterior.describes_data and "POOR FIT" in repr(posterior)


@pytest.mark.slow
def test_chains_frozen_in_a_corner_have_not_converged():
    data = jk.Bandpowers(ELL, 1e3 * jk.loreli_mock().d_ell, np.full(14, 0.01))
    with pytest.warns(jk.FitWarning):
        posterior = jk.fit(data, key=KEY, model="stand-in", sky=False, setup="optimistic")
    assert np.ptp(posterior.samples["f_esc"]) < 1e-5
    assert not posterior.converged and "NOT CONVERGED" in repr(posterior)


@pytest.mark.slow
def test_hopeless_data_are_given_up_after_one_attempt(monkeypatch):
    data, attempts = jk.mock(FIDUCIAL), []
    stages = sampling.stages
    monkeypatch.setattr(sampling, "stages", lambda *a: attempts.append(a[1]) or stages(*a))
    with pytest.warns(jk.FitWarning) as caught:
        jk.fit(jk.Bandpowers(ELL, 100 * data.d_ell, 100 * data.sigma), key=KEY)
    assert "POOR FIT" in str(caught[-1].message) and attempts == [0]


@pytest.mark.slow
def test_a_fit_says_when_it_has_not_converged(tmp_path):
    with pytest.warns(jk.FitWarning, match="NOT CONVERGED"):
        posterior = jk.fit(
            jk.mock(FIDUCIAL, setup="paper", survey="so-lat"),
            key=KEY,
            free=["f_x", "r_hs"],
            max_draws=100,
        )
    posterior.save(tmp_path / "p.h5")
    assert "NOT CONVERGED" in repr(jk.Posterior.load(tmp_path / "p.h5"))


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"fixed": {"fesc": 0.2}}, "unknown parameter 'fesc'"),
        ({"fixed": {"a_bias": 1}}, "unknown parameter 'a_bias'"),
        ({"fixed": {"f_esc": 0.9}}, r"f_esc = 0\.9 is outside"),
        ({"fixed": {"f_x": 1}, "free": ["f_x"]}, "both fixed and free"),
        ({"fixed": {"log10_tau_sf": 1.0, "log10_m_min": 8.0}}, "outside the domain"),
        (
            {"fixed": {"log10_m_min": 8.0}, "bounds": {"log10_tau_sf": (0.9, 1.2)}},
            "left in the strip",
        ),
        ({"bounds": {"f_esc": (0.4, 0.2)}}, "must rise"),
        ({"setup": "paper", "fixed": {"a_bias": 1}, "free": ["a_bias"]}, "both fixed and free"),
        ({"setup": "paper", "fixed": FIDUCIAL | {"a_bias": 1, "a_hksz": 3}}, "nothing to fit"),
        ({"ess": 10**7}, "ess = 1e"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(jk.InputError, match=cause):
        jk.fit(jk.mock(FIDUCIAL), key=KEY, **options)


def test_the_gradient_is_right_inside_the_samplers_loop_too(posterior):
    """A wrong one leaves the draws valid, but with steps so short that they hardly move."""
    draws = posterior.samples["f_esc"]
    assert draws.shape == (64, 300) and np.std(np.diff(draws)) > draws.std()
    assert jk.fit(posterior.data, key=KEY, max_draws=300).diagnostics.ess_min > 10_000


def test_draws_are_whole_points_of_the_model(posterior):
    draws, emulator = posterior.draws(500), jk.Emulator.load()
    emulated = emulator({name: draws[name] for name in emulator.domain.names}, 3000).tau
    assert np.std(np.log(draws["tau"] / emulated)) == pytest.approx(0.022, abs=0.003)
    assert posterior.draws()["tau"].tolist() == posterior.samples["tau"].ravel().tolist()


def test_a_seed_is_not_a_key_and_an_emulator_can_be_named():
    with pytest.raises(jk.InputError, match=r"such as jax\.random\.key\(0\), not int"):
        require_key(0)
    centre = jk.Emulator.load("21cmfast").domain.centre()
    assert "21cmFAST" in jk.mock(centre, emulator="21cmfast").origin
