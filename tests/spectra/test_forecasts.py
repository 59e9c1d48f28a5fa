import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxksz as jk
from jaxksz.likelihoods.foregrounds import split
from jaxksz.physics.emission import Passbands
from tests.support import ELL, INTERIOR

KEY = jax.random.key(0)
SIMONS = jk.Survey.named("so-lat")


@pytest.mark.parametrize("name", ["so-lat", "s4-wide", "spt3g"])
def test_the_channels_give_the_projects_own_ilc_noise(name):
    ours, theirs = jk.Survey.named(name), jk.Survey.named(f"{name}-ilc")
    np.testing.assert_allclose(ours.sigma(ELL[:11], 3), theirs.sigma(ELL[:11], 3), rtol=0.12)


def test_a_mocks_covariance_is_that_of_all_the_spectra_with_the_foregrounds_marginalised():
    """The one is worked out mode by mode, and the other from each pair's band powers."""
    edges = np.arange(1250.0, 9751, 500)
    bands = jk.mock(INTERIOR, survey=SIMONS, ell=edges[1:] - 250, delta_ell=500)
    spectra, model = SIMONS.spectra(edges), SIMONS.spectra(edges).foregrounds
    covariance = spectra.total_covariance()
    for name, prior in model.priors.items():
        sigma = float(getattr(prior, "base_dist", prior).scale)
        slope = spectra.predicted(
            {name: model.typical[name] + 1e-4 * sigma}, 0
        ) - spectra.predicted({}, 0)
        covariance = covariance + 1e8 * np.outer(slope, slope)
    each_band = np.tile(np.eye(17), (10, 1))
    expected = np.linalg.inv(each_band.T @ np.linalg.solve(covariance, each_band))
    # In the first band the acoustic peaks make its centre a poor guide to its mean.
    np.testing.assert_allclose(bands.sigma[1:], expected.diagonal()[1:] ** 0.5, rtol=0.07)


def test_a_survey_of_one_depth_says_what_it_assumes_and_a_mocks_file_keeps_its_covariance(tmp_path):
    assert (
        "foregrounds' mean and the primary CMB as known"
        in jk.mock(INTERIOR, survey=jk.Survey(0.4, 1.5, 6)).origin
    )
    data = jk.mock(INTERIOR, survey=SIMONS)
    data.write(tmp_path / "bands.csv")
    assert "marginalise the foregrounds" in data.origin and data.covariance[5, 6] > 0.1
    np.testing.assert_array_equal(
        jk.Bandpowers.read(tmp_path / "bands.csv").covariance, data.covariance
    )


@pytest.mark.slow
def test_a_depth_scales_every_channel_and_can_be_differentiated(precision):
    def error(noise):
        return jk.mock(INTERIOR, survey=dataclasses.replace(SIMONS, noise=noise)).sigma[8]

    assert jax.jit(jax.grad(error))(6.0) == pytest.approx((error(6.1) - error(5.9)) / 0.2, rel=0.02)


@given(st.floats(80, 280), st.floats(0.02, 0.2), st.floats(1, 3), st.floats(-3, 3))
def test_a_few_nodes_follow_a_passband(centre, width, beta, shift):
    nu = centre * np.linspace(1 - width, 1 + width, 201)
    response = 1 + np.sin(nu / 3) ** 2
    passbands = Passbands.through([(nu, response[:, None])])
    found = passbands.average(lambda nu: passbands.dust(nu, 150, beta, 20), np.array([shift]), ELL)
    weights = response * passbands.per_kelvin(nu + shift)
    expected = np.trapezoid(weights * passbands.dust(nu + shift, 150, beta, 20)) / np.trapezoid(
        weights
    )
    assert found.item() == pytest.approx(expected, rel=1e-6)


def test_the_ksz_part_of_a_mock_is_its_models_spectrum():
    data = jk.mock(INTERIOR | {"tsz_3000": 5}, survey=SIMONS.spectra())
    parts = split(data)
    ksz, rest = parts.of(data.d_ell - data.binned_foregrounds({"tsz_3000": 5}))
    expected = jk.Emulator.load()(INTERIOR, parts.ell).patchy + 2.9 * jk.late_template(parts.ell)
    np.testing.assert_allclose(ksz, expected, rtol=2e-3)
    assert rest @ rest < 0.01


@pytest.mark.slow
def test_fisher_on_the_spectra_agrees_with_the_band_powers():
    full, quick = (jk.fisher(INTERIOR, survey=own) for own in (SIMONS.spectra(), SIMONS))
    assert full.sigma["a_hksz"] == pytest.approx(quick.sigma["a_hksz"], rel=0.1)
    assert full.sigma["tsz_3000"] < 0.2


@pytest.mark.slow
def test_mocks_with_foregrounds_are_calibrated_and_other_shapes_keep_the_ksz_covered():
    spectra = SIMONS.spectra()
    mocks = jk.prior_mocks(40, key=KEY, survey=spectra)
    assert jk.fit_many(mocks, key=KEY).calibration().passed

    # A tSZ that levels off, and clustered dust with two halo terms: neither is a bent power law.
    x = spectra.ell / 3000
    shapes = {"tSZ": 2 * x / (1 + x), "clustered dust": 0.6 * x**1.6 + 0.4 * x**-0.9}
    first, second = spectra.pairs.T
    change = 0
    for name, power in spectra.foregrounds({}, spectra.ell).items():
        if name in shapes:
            other = spectra.foregrounds({}, [3000])[name] * shapes[name]
            change += np.sum((other - power)[first, second] * spectra.windows, axis=1)
    exact = jk.mock(INTERIOR | {"f_esc": np.full(40, 0.2)}, survey=spectra, key=KEY)
    fits = jk.fit_many(exact.with_changes(d_ell=exact.d_ell + change), key=KEY)
    assert fits.covers(0.95)["ksz_3000"].mean() >= 0.9


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jk.Survey(0.4, 1.5, 6).spectra(), "frequency channels"),
        (lambda: jk.fit(jk.mock(INTERIOR), model="template", key=KEY), "telescope's spectra"),
        (lambda: jk.fit(SIMONS.spectra(), setup="paper", key=KEY), "realistic set-up"),
        (lambda: jk.mock(INTERIOR, survey=SIMONS.spectra(), ell=ELL), "bands of their own"),
        (lambda: jk.read_spectra("nowhere"), "no such file"),
    ],
)
def test_what_does_not_go_together_is_refused(call, message):
    with pytest.raises(jk.InputError, match=message):
        call()
