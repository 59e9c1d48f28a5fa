import dataclasses
import json

import jax
import numpy as np
import pytest
from scipy.stats import norm

import jaxksz as jk
from jaxksz.cli.main import main
from jaxksz.inference.problem import Problem
from jaxksz.physics.electrons import outer_edges
from jaxksz.simulations.conventions import Correction
from jaxksz.simulations.measurement import Measurement
from jaxksz.simulations.projection import patchy_era, project
from tests.support import ELL, INTERIOR

KEY = jax.random.key(0)


@pytest.mark.slow
def test_the_measurements_fit_is_the_prior_reweighted(capsys, tmp_path):
    assert (
        main(
            [
                "fit",
                "--measurements",
                "spt3g,planck-tau",
                "--model",
                "stand-in",
                "--json",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    found, emulator, rng = (
        json.loads(capsys.readouterr().out),
        jk.Emulator.load(),
        np.random.default_rng(0),
    )
    count, tail = 200_000, 0.32 * 0.03**0.5
    prediction = emulator(emulator.domain.from_cube(rng.random((count, 5))), 3000)
    patchy_error = emulator.fractional_covariance([3000]).item() + (np.log(1.33) ** 2 + tail**2) / 4
    patchy_error += 0.06**2
    patchy = 1.33 * np.exp(tail) * prediction.patchy * rng.normal(1, patchy_error**0.5, count)
    covariance = emulator.error.derived + np.diag([np.log(1.042) ** 2 / 4, 0, 0])
    scatter = np.exp(rng.multivariate_normal(np.zeros(3), covariance, count)).T
    tau, z_mid, duration = scatter * [1.042 * prediction.tau, prediction.z_mid, prediction.duration]
    a_hksz = rng.uniform(0, 10, count)
    weights = norm(1.75, 0.86).pdf(patchy + a_hksz) * norm(0.0544, 0.0073).pdf(tau)

    estimates = found["parameters"] | {name: found[name] for name in ("duration", "patchy_3000")}
    expected = {
        "tau": tau,
        "z_mid": z_mid,
        "duration": duration,
        "a_hksz": a_hksz,
        "patchy_3000": patchy,
    }
    for name, values in expected.items():
        mean, sigma = np.average(values, weights=weights), np.cov(values, aweights=weights) ** 0.5
        assert estimates[name]["mean"] == pytest.approx(mean, abs=0.05 * sigma)
        assert estimates[name]["sigma"] == pytest.approx(sigma, rel=0.04)
    limit = np.quantile(np.asarray(patchy), 0.95, weights=weights, method="inverted_cdf")
    assert found["upper_limits_95"]["patchy_3000"]["limit"] == pytest.approx(limit, rel=0.02)
    assert found["converged"] and not found["fixed"] and "for the sky" in found["catalogue"]
    assert "THE PRIOR SETS THIS LIMIT" in repr(jk.Posterior.load(tmp_path / "posterior.h5"))


def test_a_constraint_alone_is_a_fit_that_can_be_saved(tmp_path):
    model = jk.Model(lambda p, ell: {"patchy": p["x"], "tau": p["x"] / 10}, {"x": (0, 1)})
    posterior = jk.fit(model=model, measurements="planck-tau", key=KEY)
    assert posterior.summary()["tau"].mean == pytest.approx(0.0544, abs=5e-4)
    assert posterior.summary()["tau"].sigma == pytest.approx(0.0073, rel=0.04)
    posterior.save(tmp_path / "posterior.h5")
    assert repr(jk.Posterior.load(tmp_path / "posterior.h5")) == repr(posterior)


def test_measurements_join_band_powers_and_only_real_data_are_the_sky():
    mock = jk.mock(INTERIOR)
    real = jk.Bandpowers(ELL, mock.d_ell, mock.sigma)
    problem = Problem(
        real, measurements=["SPT", "planck-tau"], model="stand-in", fixed={"r_hs": 0.2}
    )
    assert (problem.data.ell[-1], problem.data.d_ell[-1], problem.data.sigma[-1]) == (3000, 3, 1)
    assert (
        problem.model.correction and "f_x" in problem.free and problem.prior.fixed == {"r_hs": 0.2}
    )
    assert Problem(real, model="stand-in").model.correction
    for data, options in [
        (mock, {"measurements": "planck-tau"}),
        (real, {"measurements": "planck-tau", "model": "stand-in", "sky": False}),
        (real, {"setup": "paper"}),
    ]:
        assert Problem(data, **options).model.correction is None
    assert {"H0", "A_s"} < {*Problem(None, model="joint", measurements="planck").free}


def test_planck_s_combinations_hold_at_its_own_parameters():
    (planck,) = Problem(None, model="joint", measurements="planck").others
    prediction = jk.Prediction(0.0, 0.0, {"tau": 0.0544})
    assert np.sum(planck.residuals(prediction, vars(jk.planck18())) ** 2) < 0.01


def test_the_correction_is_what_the_21cmfast_suite_shows():
    suite, ell, ratios = jk.Catalogue.load("21cmfast"), np.array([3000.0]), []
    for row in np.flatnonzero(np.nanmax(suite.x_hii, axis=1) > 0.999)[:30]:
        known, k = ~np.isnan(suite.x_hii[row]), suite.k[row]
        tables = {n: getattr(suite, n)[row, known] for n in ("x_hii", "x_hii_mass", "p_ee")}
        z = np.broadcast_to(suite.z, suite.x_hii.shape)[row, known]
        run = Measurement(
            code="", parameters={}, z=z, k=k, k_range=np.array(outer_edges(k)), **tables
        )
        whole, cut = (
            project(run, patchy_era(run, *conventions), ell)
            for conventions in (("mass", 0.999), ("volume", 0.97))
        )
        ratios.append([whole.patchy.item() / cut.patchy.item(), whole.tau / cut.tau])
    correction, (patchy, tau) = Correction.of(jk.Emulator.load().conventions), np.mean(ratios, 0)
    assert correction.patchy == pytest.approx(patchy, rel=0.025)
    assert correction.tau == pytest.approx(tau, rel=0.005)
    assert Correction.of(jk.Emulator.load("21cmfast").conventions).tau == 1


def test_unknown_conventions_are_carried_as_error():
    emulator = dataclasses.replace(jk.Emulator.load(), conventions=None)
    plain = jk.Model.of(emulator)
    sky, ell = plain.for_sky(), np.array([3000.0])
    np.testing.assert_allclose(sky(INTERIOR, ell).patchy, plain(INTERIOR, ell).patchy, rtol=1e-5)
    assert sky.fractional_covariance(ell) > 0.3**2 > plain.fractional_covariance(ell)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"measurements": "spt,gorce22"}, "spt and gorce22 share data"),
        ({"measurements": "spt3g,spt"}, "share data"),
        ({"measurements": "planck-tau,planck"}, "share data"),
        ({"measurements": "spt,spt"}, "given twice"),
        ({"measurements": "act"}, "unknown measurement 'act'"),
        ({"measurements": "planck", "model": "stand-in"}, "needs ombh2"),
        ({"measurements": "spt", "setup": "paper"}, "realistic set-up"),
        ({}, "nothing to fit"),
    ],
)
def test_measurements_that_cannot_be_fitted_are_refused(options, message):
    with pytest.raises(jk.InputError, match=message):
        jk.fit(key=KEY, **options)
