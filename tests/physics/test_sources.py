import equinox as eqx
import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid, solve_ivp
from scipy.special import gamma, gammaincc

import jaxksz as jk
from jaxksz.physics.sources import mass_variance
from tests.support import INTERIOR


def test_mass_variance_matches_camb(camb_cosmology):
    cosmology, radius = jk.planck18(), np.array([0.1, 0.3, 8])
    expected = camb_cosmology.results.get_sigmaR(
        radius, -1, hubble_units=False, var1="delta_nonu", var2="delta_nonu"
    )
    masses = np.log10(4 / 3 * np.pi * radius**3 * cosmology.matter_density)
    np.testing.assert_allclose(
        [mass_variance(m, cosmology) ** 0.5 for m in masses], expected, rtol=5e-3
    )


def test_without_switch_or_recombination_photons_follow_the_stars(camb_cosmology):
    """With one escape fraction, the stars follow from Sheth and Tormen's closed form."""
    model = eqx.tree_at(lambda m: m.ln_clumping, jk.StandIn.load().sources, np.array(-30.0))
    history, _ = model(jk.Astrophysics(**INTERIOR | {"f_esc": 0.003}))

    cosmology, z = jk.planck18(), np.linspace(25, 1.5, 4000)
    sigma = np.sqrt(mass_variance(8.8, cosmology)) * np.asarray(cosmology.growth_factor(z))
    half = model.barrier * (1.686 / sigma) ** 2 / 2
    collapsed = 0.3222 * (
        gammaincc(0.5, half) + 2**-0.3 * gamma(0.2) * gammaincc(0.2, half) / np.pi**0.5
    )
    time = cumulative_trapezoid(-977.79 / camb_cosmology.hubble(z) / (1 + z), z, initial=0)
    stars = solve_ivp(
        lambda t, stars: (np.interp(t, time, collapsed) - stars) / 10**1.45,
        time[[0, -1]], [0.0], t_eval=time, rtol=1e-8, atol=1e-14,
    ).y[0]  # fmt: skip
    x_rays = np.exp(model.ln_x_ray_yield) * 1.5 * (0.6 + 0.4 * np.exp(model.ln_hard_efficiency))
    photons = (0.003 * np.exp(model.ln_uv_yield) + x_rays) * stars
    expected = -np.expm1(-photons * (1 + np.exp(model.ln_overlap) * photons))
    np.testing.assert_allclose(history.x_hii(z[z < 12]), expected[z < 12], rtol=5e-3)


def test_after_reionisation_the_electrons_follow_the_gas():
    _, electrons = jk.StandIn.load().sources(jk.Astrophysics(**INTERIOR))
    where = np.array([0.1, 1, 10]), np.array([0.5, 3]), np.ones(2), jk.planck18()
    np.testing.assert_allclose(
        electrons.power(*where), jk.GorceElectrons(3.7, 0.1).power(*where), rtol=1e-4
    )


@pytest.mark.parametrize("name, value", [("f_x", -1.72), ("r_hs", 2), ("f_esc", np.nan)])
def test_unphysical_galaxies_are_refused(name, value):
    with pytest.raises(jk.InputError, match=name):
        jk.Astrophysics(**INTERIOR | {name: value})
