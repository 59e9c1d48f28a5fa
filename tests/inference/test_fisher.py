import json

import jax
import numpy as np
import pytest

import jaxksz as jk
from jaxksz.cli.main import main
from tests.support import ELL, INTERIOR, assert_gradient_matches_differences

LINE = jk.Model(
    lambda p, ell: {"total": p["level"] + p["slope"] * ell / 3000, "both": p["level"] + p["slope"]},
    {"level": (0, 10), "slope": (-1, 1), "idle": (0, 6)},
)
POINT = {"level": 3.0, "slope": 0.2, "idle": 1.0}


def test_a_linear_model_has_the_closed_form(precision):
    forecast = jk.fisher(POINT, model=LINE, survey="so-lat")
    root = np.linalg.cholesky(jk.mock(POINT, model=LINE, survey="so-lat").covariance)
    design = np.linalg.solve(root, np.c_[np.ones(14), ELL / 3000])
    np.testing.assert_allclose(forecast.matrix[:2, :2], design.T @ design, rtol=1e-4)
    covariance = np.linalg.inv(design.T @ design + np.diag([12 / 10**2, 12 / 2**2]))
    np.testing.assert_allclose(forecast.covariance[:2, :2], covariance, rtol=2e-3)
    assert forecast.sigma["both"] == pytest.approx(covariance.sum() ** 0.5, rel=2e-3)
    assert forecast.sigma["idle"] == pytest.approx(6 / 12**0.5, rel=0.02)
    assert [name for name, marked in forecast.prior_dominated.items() if marked] == ["idle"]
    assert repr(forecast).count("PRIOR-DOMINATED") == 1


@pytest.mark.slow
def test_it_matches_hmc_where_the_data_dominate():
    options = {
        "fixed": {"log10_m_min": 8.8, "log10_tau_sf": 1.45},
        "measurements": jk.Constraint({"tau": (0.0427, 0.001)}),
        "setup": "optimistic",
    }
    forecast = jk.fisher(INTERIOR, **options)
    summary = jk.fit(
        jk.mock(INTERIOR, setup="optimistic"), key=jax.random.key(0), **options
    ).summary()
    assert not forecast.prior_dominated["f_esc"]
    for name in "f_esc", "a_hksz", "tau", "z_mid":
        assert forecast.sigma[name] == pytest.approx(summary[name].sigma, rel=0.1)


def test_the_priors_share_is_the_slope_against_its_width():
    def forecast(half):
        return jk.fisher(POINT, model=LINE, survey=jk.Survey(1e-4, 1, 5), bounds={
            "level": (3 - 2 * half, 3 + 2 * half), "slope": (0.2 - half / 2, 0.2 + half / 2),
        })  # fmt: skip

    slope = np.log(forecast(1.01).sigma["both"] / forecast(0.99).sigma["both"]) / 0.02
    assert 0.1 < slope < 0.9 and forecast(1).prior_share["both"] == pytest.approx(slope, abs=0.01)


def test_the_error_on_tau_has_gradients_in_the_survey(float64):
    def sigma_tau(design):
        return jk.fisher(INTERIOR, survey=jk.Survey(*design)).sigma["tau"][None]

    assert_gradient_matches_differences(sigma_tau, [0.5, 1.2, 3.0])


def test_the_command_gives_the_errors_and_their_slopes(capsys):
    assert (
        main(["fisher", "--survey", "so-lat", "--depth", "4", "--at", "f_esc=0.2", "--json"]) == 0
    )
    found = json.loads(capsys.readouterr().out)
    slopes = found["sigma_tau_slopes"]
    assert slopes["f_sky"] < 0 < min(slopes["beam_fwhm"], slopes["noise"])
    assert found["parameters"]["log10_m_min"]["prior_dominated"] is True
    assert found["parameters"]["f_esc"]["truth"] == 0.2
