"""`fit` and `prior_mock` under `jit` and `vmap`."""

import jax
import numpy as np
import pytest
from scipy.stats import kstest

import jaxksz as jk
from tests.references.posterior import moments
from tests.support import INTERIOR, PARAMETRIC

KEY = jax.random.key(0)


@pytest.mark.slow
def test_calibration_is_a_vmap_and_its_result_a_stack_of_whole_posteriors(tmp_path):
    def one(key):
        mock_key, fit_key = jax.random.split(key)
        data = jk.prior_mock(key=mock_key)
        posterior = jk.fit(data, key=fit_key, ess=400)
        return (posterior.samples["f_esc"] < data.truth["f_esc"]).mean(), posterior

    ranks, fits = jax.jit(jax.vmap(one))(jax.random.split(KEY, 72))
    assert isinstance(fits, jk.Posterior) and len(fits) == 72 and fits.converged.all()
    assert kstest(ranks, "uniform").pvalue > 1e-3 and fits.calibration().passed
    assert list(fits.samples)[:4] == ["log10_tau_sf", "log10_m_min", "f_esc", "a_hksz"]

    fits[3].save(tmp_path / "p.h5")
    member = jk.Posterior.load(tmp_path / "p.h5")
    assert repr(member) == repr(fits[3]) and "72 fits" in repr(fits)
    grid = member.samples["a_hksz"].mean() + np.linspace(-0.4, 0.4, 120)
    for name, (mean, sigma) in moments(member.data, "realistic", a_hksz_grid=grid).items():
        assert member.summary()[name].mean == pytest.approx(mean, abs=0.2 * sigma)


@pytest.mark.slow
def test_band_powers_can_be_an_argument_and_a_failure_is_marked():
    data = jk.mock(INTERIOR, ell=np.linspace(1500, 9500, 40))
    compiled = jax.jit(lambda data, key: jk.fit(data, key=key, max_draws=600))
    found, eager = compiled(data, KEY), jk.fit(data, key=KEY).summary()
    assert found.converged and found.describes_data and not found.warnings
    for name, estimate in found.summary().items():
        assert estimate.mean == pytest.approx(eager[name].mean, abs=0.06 * eager[name].sigma)

    labels = {
        name: getattr(data, name) for name in ("truth", "origin", "survey", "setup", "made_by")
    }
    singular = data.covariance + 1e3 * np.outer(data.ell, data.ell) / 3000**2
    with jax.enable_x64(False):
        found = compiled(jk.Bandpowers(data.ell, data.d_ell, covariance=singular, **labels), KEY)
    assert not found.converged and "NOT CONVERGED" in found.warnings[0]


@pytest.mark.slow
def test_the_parametric_model_is_fitted_under_jit():
    data = jk.mock(PARAMETRIC, model="parametric", ell=[2000, 3000, 4000, 6000, 8000])
    found = jax.jit(lambda: jk.fit(data, model="parametric", key=KEY, ess=400))()
    assert found.converged and all(found.covers(0.99).values())
