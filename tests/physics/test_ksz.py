from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxksz as jk
from tests.references import quadrature
from tests.support import ELL, assert_gradient_matches_differences

WIDE = np.array([100, 230, 645, 1100, 1490, 1750, 3000, 9000, 20000.0])
# Made by an independent float64 quadrature on CAMB 2.0.5.
REFERENCE = np.loadtxt(
    Path(__file__).parents[1] / "data" / "gorce_spectra.csv", delimiter=",", skiprows=1
).reshape(3, 9, 8)


def model(p, ell=WIDE, **options):
    return jk.ksz_spectrum(ell, jk.PowerLawHistory(*p[:2]), jk.GorceElectrons(*p[2:4]), **options)


@pytest.mark.parametrize("rows", REFERENCE)
def test_reference_spectra(rows, precision):
    spectrum = model(rows[0], rows[:, 5].astype(np.int32))  # (2 ell + 1)^3 overflows this type
    assert spectrum.patchy.dtype == precision
    np.testing.assert_allclose(spectrum.patchy, rows[:, 6], rtol=1e-3)
    np.testing.assert_allclose(spectrum.late, rows[:, 7], rtol=3e-3)
    np.testing.assert_allclose(spectrum.total, rows[:, 6] + rows[:, 7], rtol=3e-3)
    assert jk.optical_depth(jk.PowerLawHistory(*rows[0, :2])) == pytest.approx(rows[0, 4], rel=1e-4)


@given(st.floats(5.5, 10), st.floats(0.02, 0.55), st.floats(3, 4.5), st.floats(0.04, 0.3))
def test_matches_direct_quadrature(camb_cosmology, z_mid, share, log10_alpha0, kappa):
    z_end = z_mid * (1 - share)
    x_hii, p_ee = quadrature.power_law(z_mid, z_end), quadrature.gorce(log10_alpha0, kappa)
    expected = quadrature.spectrum(camb_cosmology, WIDE, x_hii, p_ee, z_end, 20)
    np.testing.assert_allclose(
        model([z_mid, z_end, log10_alpha0, kappa]).patchy, expected, rtol=3e-3
    )
    tau = jk.optical_depth(jk.PowerLawHistory(z_mid, z_end))
    assert tau == pytest.approx(quadrature.optical_depth(camb_cosmology, x_hii), rel=1e-3)


@pytest.mark.parametrize("z_mid, z_end", [(5.5, 2.5), (10, 9.5)])
def test_late_signal_matches_direct_quadrature(camb_cosmology, z_mid, z_end):
    x_hii, p_ee = quadrature.power_law(z_mid, z_end), quadrature.gorce(3.7, 0.1)
    expected = quadrature.spectrum(camb_cosmology, WIDE, x_hii, p_ee, 0.005, z_end)
    np.testing.assert_allclose(model([z_mid, z_end, 3.7, 0.1]).late, expected, rtol=5e-3)


def test_tanh_history_matches_direct_quadrature(camb_cosmology):
    def x_hii(z):
        return (1 + np.tanh((8.5**1.5 - (1 + z) ** 1.5) / (1.5 * np.sqrt(8.5) * 0.6))) / 2

    history = jk.TanhHistory(7.5, 0.6)
    z_end, p_ee = float(history.redshift_at(0.97)), quadrature.gorce(3.7, 0.1)
    spectrum = jk.ksz_spectrum(WIDE, history, jk.GorceElectrons(3.7, 0.1))
    for ours, span in ((spectrum.patchy, (z_end, 14)), (spectrum.late, (0.005, z_end))):
        expected = quadrature.spectrum(camb_cosmology, WIDE, x_hii, p_ee, *span)
        np.testing.assert_allclose(ours, expected, rtol=3e-3)


def test_the_cuts_of_appendix_d(camb_cosmology):
    p, x_hii, p_ee = [7, 5.5, 3.7, 0.1], quadrature.power_law(7, 5.5), quadrature.gorce(3.7, 0.1)
    z_cut = float(jk.PowerLawHistory(7, 5.5).redshift_at(0.97))
    ell = np.array([500, 1000, 1500, 3000, 9500.0])
    expected = quadrature.spectrum(camb_cosmology, ell, x_hii, p_ee, z_cut, 20, k_min=0.031)
    cut = model(p, ell, x_end=0.97, k_min=0.031).patchy
    np.testing.assert_allclose(cut[:1], expected[:1], rtol=1e-2)
    np.testing.assert_allclose(cut[1:], expected[1:], rtol=3e-3)
    np.testing.assert_allclose(model(p, x_end=0.8).total, model(p).total, rtol=1e-3)


def test_reversed_damping_is_several_percent_high(camb_cosmology):
    p, x_hii, p_ee = [7, 5.5, 3.7, 0.1], quadrature.power_law(7, 5.5), quadrature.gorce(3.7, 0.1)
    expected = quadrature.spectrum(
        camb_cosmology, WIDE, x_hii, p_ee, 5.5, 20, reversed_damping=True
    )
    reversed_ = model(p, reversed_damping=True).patchy
    np.testing.assert_allclose(reversed_, expected, rtol=3e-3)
    assert np.all(abs(reversed_ / model(p).patchy - 1.07) < 0.015)


def test_gradients_match_differences(float64):
    def both(p):
        spectrum = model(p, x_end=p[4], k_min=p[5])
        return jnp.concatenate([spectrum.patchy, spectrum.late])

    assert_gradient_matches_differences(both, [7, 5.5, 3.7, 0.1, 0.95, 0.03], step=1e-6, rtol=2e-3)


@pytest.mark.slow
def test_float32_gradients_are_finite_and_right_across_the_domain():
    rng = np.random.default_rng(0)
    z_mid = rng.uniform(5.5, 10, 64)
    points = np.c_[
        z_mid, z_mid - 10 ** rng.uniform(-2, 0.5, 64), rng.uniform([3, 0.04], [4.5, 0.3], (64, 2))
    ]
    gradient = jax.jit(jax.vmap(jax.grad(lambda p: model(p).patchy.sum() + model(p).late[4])))
    with jax.enable_x64(False):
        single = gradient(points.copy())
    with jax.enable_x64():
        np.testing.assert_allclose(single, gradient(points.copy()), rtol=5e-3, atol=2e-3)


@pytest.mark.slow
def test_every_way_of_calling_gives_one_answer():
    p = [7, 5.5, 3.7, 0.1]
    expected = model(p, ELL).total
    answers = [
        model(p, [int(ell) for ell in ELL]).total,
        model(jnp.array(p), jnp.array(ELL)).total,
        jax.jit(lambda p, ell: model(p, ell).total)(jnp.array(p), ELL),
        jax.vmap(lambda p: model(p, ELL).total)(jnp.array([p, p]))[1],
        model(p, ELL, cosmology=jk.planck18()).total,
        model(p, ELL[::-1].reshape(2, 7)).total.ravel()[::-1],
        model(p, np.r_[100, ELL]).total[1:],
    ]
    for answer in answers:
        np.testing.assert_allclose(answer, expected, rtol=2e-5)
    assert model(p, 3000).total == pytest.approx(float(expected[3]), rel=2e-5)


def test_objects_keep_no_tracers_and_calls_do_not_recompile(compilations):
    history, cosmology = jk.PowerLawHistory(7, 5.5), jk.planck18()

    def patchy(kappa):
        return jk.ksz_spectrum(
            ELL, history, jk.GorceElectrons(3.7, kappa), cosmology=cosmology
        ).patchy

    with jax.checking_leaks():
        traced = jax.jit(patchy)(0.1)
    np.testing.assert_allclose(patchy(0.1), traced, rtol=1e-5)
    model([7, 5.5, 3.7, 0.1], ELL)
    compilations.clear()
    model([8.5, 6, 4, 0.2], list(ELL + 1))
    assert not compilations


def test_products_ask_for_full_precision():
    """GPUs otherwise round the inputs of a float32 product to ten bits."""
    program = jax.jit(lambda p: model(p).total).lower(jnp.array([7, 5.5, 3.7, 0.1])).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    "p, options, cause",
    [
        ([7, 5.5, 3.7, 0.1], {"ell": [99]}, "ell = 99 is outside"),
        ([7, 5.5, 3.7, 0.1], {"ell": [3000, 20001]}, "ell = 20001 is outside"),
        ([7, 5.5, 3.7, 0.1], {"x_end": 1.5}, "x_end = 1.5"),
        ([7, 5.5, 3.7, 0.1], {"k_min": -1}, "k_min = -1"),
        ([7, 1.5, 3.7, 0.1], {}, "ends at z = 1.5"),
        ([7, 5.5, 3.7, -0.1], {}, "kappa = -0.1"),
    ],
)
def test_bad_input_raises_or_gives_nan_when_traced(p, options, cause):
    with pytest.raises(jk.InputError, match=cause):
        model(p, **options)
    arguments = jnp.array(p), {name: jnp.array(value) for name, value in options.items()}
    assert np.isnan(jax.jit(lambda p, options: model(p, **options).total)(*arguments)[-1])
