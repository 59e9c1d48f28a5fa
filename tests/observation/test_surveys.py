import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxksz as jk
from jaxksz.observation.curves import lensed_cmb
from tests.support import ELL, FIDUCIAL, assert_gradient_matches_differences


@pytest.mark.parametrize(
    "name, f_sky, fwhm, depth", [("so-lat", 0.4, 1.5, 6), ("stage4", 0.6, 0.42, 0.7)]
)
def test_equations_8_and_9_as_printed(name, f_sky, fwhm, depth, precision):
    ell, widths, foregrounds = (
        np.array([3000, 6500, 9500]),
        [500, 1000, 1000],
        [0.1241, 0.162, 0.2273],
    )
    beam = np.exp(ell * (ell + 1) * np.radians(fwhm / 60) ** 2 / (8 * np.log(2)))
    noise = np.radians(depth / 60) ** 2 / 2 * beam * ell * (ell + 1) / (2 * np.pi) + foregrounds
    expected = np.sqrt(2 / ((2 * ell + 1) * f_sky * widths)) * (3.4 + noise)

    def sigma(ell):
        return jk.Survey.named(name).sigma(ell, 3.4, setup="paper")

    for answer in (sigma(ELL), jax.jit(sigma)(ELL.astype(np.int32))):
        np.testing.assert_allclose(answer[np.isin(ELL, ell)], expected, rtol=1e-5)


def test_the_optimistic_set_up_restores_the_noise_and_the_primary_cmb():
    paper, optimistic = (
        jk.Survey.named("stage4").error_budget(ELL, 3.4, setup=setup)
        for setup in ("paper", "optimistic")
    )
    np.testing.assert_allclose(optimistic["instrument"], 2 * paper["instrument"])
    assert sum(optimistic.values())[3] / sum(paper.values())[3] == pytest.approx(9, abs=0.5)


def test_primary_cmb_matches_camb():
    import camb

    parameters = camb.set_params(
        H0=67.36, ombh2=0.02237, omch2=0.12, As=2.1e-9, ns=0.9649, tau=0.0544, YHe=0.2454,
        lmax=4000, lens_potential_accuracy=2,
    )  # fmt: skip
    d_ell = camb.get_results(parameters).get_lensed_scalar_cls(CMB_unit="muK")[:, 0]
    ell = np.array([1503, 2000, 3000])
    np.testing.assert_allclose(lensed_cmb(ell), d_ell[ell], rtol=0.01)


def test_gradients_of_a_users_survey_match_differences(float64):
    def sigma(p):
        data = jk.mock(FIDUCIAL | {"f_esc": p[3]}, survey=jk.Survey(*p[:3]), a_hksz=p[4])
        return jnp.concatenate([data.sigma, data.d_ell])

    assert_gradient_matches_differences(sigma, [0.5, 1.0, 2.0, 0.3, 2.9])


def test_templates():
    late = jk.ksz_spectrum(ELL, jk.PowerLawHistory(7, 5.5), jk.GorceElectrons(3.7, 0.1)).late
    np.testing.assert_allclose(jk.late_template(ELL), late / late[3], rtol=3e-4)
    np.testing.assert_allclose(
        jk.late_template([1000, 3000, 10000], "shaw"),
        np.array([0.691, 1.001, 1.155]) / 1.001,
        rtol=1e-4,
    )


def test_a_mock_is_exact_without_a_key_and_scatters_by_sigma_with_one():
    exact = jk.mock(FIDUCIAL, survey="so-lat")
    patchy = jk.Emulator.load()(FIDUCIAL, ELL).patchy
    np.testing.assert_allclose(exact.d_ell, patchy + 2.9 * jk.late_template(ELL), rtol=1e-6)
    keys = jax.random.split(jax.random.key(0), 4000)
    noisy = jax.vmap(lambda key: jk.mock(FIDUCIAL, survey="so-lat", key=key))(keys)
    pulls = np.linalg.solve(np.linalg.cholesky(exact.covariance), (noisy.d_ell - exact.d_ell).T).T
    np.testing.assert_allclose(np.cov(pulls.T), np.eye(14), atol=0.08)
    assert "not LoReLi II" in exact.origin


def test_the_real_mock_is_the_papers_spectrum_less_the_damping_error():
    data = jk.loreli_mock(a_hksz=0)
    assert 0.548 / data.d_ell[3] == pytest.approx(1.085, abs=0.02)
    assert (data.truth["f_x"], data.truth["tau"]) == (10, 0.0553)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: jk.Survey(1.2, 1, 1), r"f_sky = 1\.2"),
        (lambda: jk.Survey(0.5, 1, -1), "noise = -1"),
        (lambda: jk.mock(FIDUCIAL, survey="planck"), "unknown survey 'planck'"),
        (lambda: jk.mock(FIDUCIAL, setup="ideal"), "unknown setup"),
        (lambda: jk.mock(FIDUCIAL, ell=[3000, 2000]), "width in ell must be positive"),
        (lambda: jk.late_template(12000, "shaw"), "range of the Shaw template"),
        (lambda: jk.foreground_residual(20000), "range of the foreground"),
        (lambda: jk.loreli_mock(12959), "no public spectrum"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(jk.InputError, match=cause):
        call()
