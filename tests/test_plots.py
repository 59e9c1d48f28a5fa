import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxksz as jk
from tests.support import FIDUCIAL


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_corner_plot_shows_the_posterior_over_the_prior_and_names_its_catalogue(posterior):
    figure = jk.plots.corner(posterior, parameters=["f_esc", "tau"])
    diagonal = figure.axes[-1]
    x, y = diagonal.lines[0].get_data()
    assert np.average(x, weights=y) == pytest.approx(posterior.samples["tau"].mean(), abs=2e-4)
    assert diagonal.get_xlim()[0] < np.quantile(posterior.prior_samples["tau"], 0.01)
    assert diagonal.collections and posterior.catalogue in figure.get_supxlabel()


def test_the_error_budget_adds_up_to_the_fitted_error():
    figure = jk.plots.error_budget(FIDUCIAL, surveys=["so-lat"])
    curves = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    sigma = jk.mock(FIDUCIAL, survey="so-lat").sigma
    np.testing.assert_allclose(curves["total error"], np.hypot(sigma, curves["model"]), rtol=1e-5)


def test_figures_of_a_stack_show_every_fit():
    key = jax.random.key(0)
    fits = jk.fit_many(jk.prior_mocks(32, key=key), key=key)
    report = fits.calibration()
    ranks = jk.plots.calibration(report)
    assert sum(bar.get_height() for bar in ranks.axes[0].patches) == 32
    np.testing.assert_equal(
        ranks.axes[5].lines[0].get_ydata(), report.ecdf_difference["log10_m_min"]
    )
    widths = jk.plots.recovery(fits.recovery(), parameters=["tau"])
    assert sum(bar.get_height() for bar in widths.axes[1].patches) == 32
    assert all(
        "not LoReLi II" in figure.get_supxlabel().replace("\n", " ") for figure in (ranks, widths)
    )
