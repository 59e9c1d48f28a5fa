import equinox as eqx
import numpy as np
import pytest

import jaxksz as jk
from tests.references import quadrature

Z = np.array([0.01, 0.3, 1, 3, 6, 10, 20, 29])


def test_background_matches_camb(camb_cosmology, precision):
    cosmology = jk.planck18()
    np.testing.assert_allclose(cosmology.hubble(Z), camb_cosmology.hubble(Z), rtol=1e-4)
    np.testing.assert_allclose(
        cosmology.comoving_distance(Z), camb_cosmology.distance(Z), rtol=1e-4
    )
    np.testing.assert_allclose(cosmology.growth_rate(Z), camb_cosmology.growth_rate(Z), rtol=2e-3)
    assert cosmology.thomson_opacity == pytest.approx(quadrature.OPACITY, rel=1e-5)


def test_matter_spectra_match_camb(camb_cosmology, precision):
    cosmology, k = jk.planck18(), np.geomspace(0.01, 8, 80)
    linear, nonlinear = (
        np.exp(s(Z, np.log(k))) for s in (camb_cosmology.linear, camb_cosmology.nonlinear)
    )
    np.testing.assert_allclose(cosmology.linear_power(k, Z), linear, rtol=4e-3)
    np.testing.assert_allclose(cosmology.nonlinear_power(k, Z), nonlinear, rtol=1e-2)


def test_nothing_is_extrapolated():
    cosmology = jk.planck18()
    with pytest.raises(jk.InputError, match="z = 1100 is outside"):
        cosmology.hubble(1100)
    with pytest.raises(jk.InputError, match="k = 1e-07 is outside"):
        cosmology.linear_power(1e-7)
    assert np.isnan(eqx.filter_jit(cosmology.hubble)(np.array(1100.0)))
    assert np.isnan(eqx.filter_jit(cosmology.nonlinear_power)(np.array(1e-7)))
