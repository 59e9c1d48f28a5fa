import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxksz as jk
from jaxksz._core.io import files
from jaxksz.rebuild.calibration import PRIORS, ConstantsFit
from jaxksz.simulations import loreli
from tests.support import ELL, FIDUCIAL, INTERIOR, assert_gradient_matches_differences

NAMES = loreli.DOMAIN.names


def outputs(p, model=None):
    prediction = (model or jk.StandIn.load())(dict(zip(NAMES, p, strict=True)), ELL)
    return jnp.hstack([prediction.patchy, prediction.tau, prediction.z_mid, prediction.duration])


def test_each_real_run_is_predicted_by_constants_fitted_without_it():
    table = files.bundled_table("calibration")
    with files.reading(files.DATA / "calibration.h5", "table") as (_, metadata):
        names = list(metadata["constants"])
    marks, histories = (
        files.bundled_figures(f"loreli_{n}") for n in ("history_marks", "histories")
    )
    with_spectra, misfit, midpoints = files.bundled_figures("loreli_spectra")["run"], [], []
    for run, constants in zip(table["runs"], table["constants_without_run"], strict=True):
        model = jk.StandIn.from_constants(dict(zip(names, constants, strict=True)))
        prediction = model(loreli.run_parameters(run), ELL, reversed_damping=True)
        if run in with_spectra:
            ell, d_ell = loreli.published_spectrum(run)
            misfit.append(np.log(prediction.patchy / d_ell[np.isin(ell, ELL)]))
        midpoints += list(marks["z_050"][marks["run"] == run] - prediction.z_mid)
        if (rows := histories[histories["run"] == run][-15:]).size:
            midpoints.append(np.interp(0.5, rows["x_hii"], rows["z"]) - prediction.z_mid)
        if run == 12958:
            assert prediction.tau == pytest.approx(0.0553, abs=0.002)
    assert (len(misfit), len(midpoints)) == (21, 8)
    rms = np.sqrt(np.mean(np.square(misfit)))
    assert rms < 0.05
    assert rms == pytest.approx(metadata["leave_one_out"]["ln_d_ell_rms"], rel=0.01)
    assert np.abs(midpoints).max() < 0.15


def test_the_damping_correction_is_the_models_own():
    model, point = jk.StandIn.load(), loreli.run_parameters(12958)
    ratio = model(point, ELL).patchy / model(point, ELL, reversed_damping=True).patchy
    (ell, corrected), (_, published) = (
        loreli.corrected_spectrum(12958),
        loreli.published_spectrum(12958),
    )
    np.testing.assert_allclose((corrected / published)[np.isin(ell, ELL)], ratio, rtol=1e-3)
    assert np.all((1 / ratio > 1.06) & (1 / ratio < 1.11))


@pytest.mark.slow
def test_gradients_match_differences(float64):
    assert_gradient_matches_differences(outputs, list(INTERIOR.values()), rtol=5e-3)


@pytest.mark.slow
def test_gradients_are_finite_at_every_corner():
    corners = loreli.DOMAIN.from_cube(np.array(list(itertools.product([0.0, 1.0], repeat=5))))
    gradient = jax.jit(jax.vmap(jax.grad(lambda p: outputs(p).sum())))
    assert np.isfinite(gradient(np.column_stack([corners[name] for name in NAMES]))).all()


@pytest.mark.parametrize(
    "name, step",
    [("f_x", 2), ("r_hs", -0.3), ("log10_tau_sf", -0.1), ("log10_m_min", -0.2), ("f_esc", 0.1)],
)
def test_more_photons_reionise_earlier(name, step):
    model = jk.StandIn.load()
    assert model(INTERIOR | {name: INTERIOR[name] + step}, ELL).tau > model(INTERIOR, ELL).tau


@pytest.mark.slow
def test_the_bundled_emulator_matches_runs_that_it_never_saw():
    catalogue = jk.StandIn.load().catalogue(128, key=jax.random.key(99))
    assert "not LoReLi II" in catalogue.name
    emulator = jk.Emulator.load()
    prediction = emulator(catalogue.parameters, catalogue.ell)
    assert np.std(np.log(prediction.patchy / catalogue.patchy)) < 0.002
    assert np.sqrt(np.mean((prediction.tau - catalogue.tau) ** 2)) < 5e-5
    np.testing.assert_allclose(emulator.real_run_error.patchy, catalogue.real_run_error.patchy)


def test_the_emulator_matches_between_its_multipoles_and_in_the_history():
    exact, emulated = jk.StandIn.load()(FIDUCIAL, ELL), jk.Emulator.load()(FIDUCIAL, ELL)
    np.testing.assert_allclose(emulated.patchy, exact.patchy, rtol=5e-3)
    z = np.linspace(5, 12, 40)
    np.testing.assert_allclose(emulated.history.x_hii(z), exact.history.x_hii(z), atol=0.01)
    assert emulated.duration == pytest.approx(float(exact.duration), rel=0.01)


def test_it_stays_inside_what_was_calibrated():
    with pytest.raises(jk.InputError, match=r"f_esc = 0\.9 is outside"):
        jk.StandIn.load()(FIDUCIAL | {"f_esc": 0.9}, ELL)
    with pytest.raises(jk.InputError, match="ell = 100 is outside"):
        jk.StandIn.load()(FIDUCIAL, [100])


@pytest.mark.slow
def test_a_catalogue_can_hold_the_p_ee_behind_its_spectra():
    runs = jk.StandIn.load().catalogue(2, key=jax.random.key(0), p_ee=True)
    tables = (
        jk.TabulatedHistory(runs.z, runs.x_hii[1]),
        jk.TabulatedElectrons(runs.k[1], runs.z, runs.p_ee[1]),
    )
    again = jk.ksz_spectrum(runs.ell[8:20], *tables, k_min=loreli.FIRST_BIN).patchy
    np.testing.assert_allclose(again, runs.patchy[1, 8:20], rtol=0.02)


@pytest.mark.slow
def test_a_live_refit_without_one_run_predicts_it_within_the_stated_error(float64):
    problem, run = ConstantsFit(), 12958
    with files.reading(files.DATA / "calibration.h5", "table") as (table, metadata):
        (row,) = np.flatnonzero(table["runs"] == run)
        stored = table["constants_without_run"][row]
    mean, sigma = np.transpose(list(PRIORS.values()))
    best = (np.array([metadata["constants"][name] for name in PRIORS]) - mean) / sigma
    refit = problem.fit(best, without=run)
    assert abs(refit - best).max() > 0.05  # the run did matter
    np.testing.assert_allclose(refit, (stored - mean) / sigma, atol=0.02)
    misfit = (problem.data.ln_d_ell - problem.predict(refit).ln_d_ell)[row, 2:19]
    assert np.sqrt(np.nanmean(misfit**2)) < 0.056
