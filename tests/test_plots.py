import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxksz as jk
from tests.support import FIDUCIAL, toy_catalogue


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


def drawn(axis):
    """The points of each line, and the value that colours it."""
    (lines,) = axis.collections
    return np.array([path.vertices for path in lines.get_paths()]), np.asarray(lines.get_array())


def test_each_run_is_drawn_in_its_parameters_colour():
    catalogue, k = toy_catalogue(50), np.geomspace(0.02, 2, 5)
    height = catalogue.parameters["height"]
    p_ee = height[:, None, None] * np.exp(-catalogue.x_hii)[..., None] / k
    catalogue = toy_catalogue(50, k=np.tile(k, (50, 1)), p_ee=p_ee)

    points, colours = drawn(jk.plots.spectra(catalogue).axes[0])
    np.testing.assert_allclose(np.sort(points[:, -1, 1]), np.sort(catalogue.patchy[:, -1]))
    figure = jk.plots.electron_spectra(catalogue, x_hii=[0.1, 0.5, 0.9], parameters=["height"])
    for axis, x_hii in zip(figure.axes, (0.1, 0.5, 0.9), strict=False):
        points, colours = drawn(axis)
        np.testing.assert_allclose(points[..., 1], np.outer(colours, np.exp(-x_hii) / k))
    figure = jk.plots.histories(catalogue)
    points, colours = drawn(figure.axes[0])
    midpoints = [np.interp(-0.5, -line[:, 1], line[:, 0]) for line in points]
    np.testing.assert_allclose(midpoints, 7 + colours, atol=1e-3)
    assert figure.axes[1].get_ylabel() == "tilt" and "toy suite" in figure.get_supxlabel()
    with pytest.raises(jk.InputError, match="holds no P_ee"):
        jk.plots.electron_spectra(toy_catalogue(50))


def test_the_emulator_is_drawn_against_the_runs():
    catalogue, emulator = jk.Catalogue.load("21cmfast"), jk.Emulator.load("21cmfast")
    residuals = jk.plots.emulator_accuracy(catalogue, emulator, [7]).axes[1].lines[0].get_ydata()
    emulated = emulator(catalogue.varied, catalogue.ell).patchy
    np.testing.assert_allclose(residuals, emulated[7] - catalogue.patchy[7], atol=1e-5)
    axis = jk.plots.amplitudes(catalogue, emulator, parameters=["ALPHA_ESC"]).axes[1]
    at_3000 = catalogue.patchy[:, catalogue.ell == 3000].ravel()
    np.testing.assert_allclose(np.sort(axis.lines[0].get_ydata()), np.sort(at_3000))
    assert axis.collections[0].get_offsets()[:, 1].mean() == pytest.approx(at_3000.mean(), rel=0.01)
    with pytest.raises(jk.InputError, match="differ in parameters"):
        jk.plots.emulator_accuracy(catalogue, jk.Emulator.load())


@pytest.mark.slow
def test_the_cuts_are_those_of_the_model_behind_the_catalogue():
    history, electrons = jk.PowerLawHistory(7.5, 5.8), jk.GorceElectrons(3.4, 0.15)
    z, k, ell = np.linspace(5, 19, 141), np.geomspace(0.03, 2, 10), np.array([1000.0, 3000.0])
    x_hii = history.x_hii(z)
    catalogue = jk.Catalogue(
        name="one run", parameters={}, ell=ell, patchy=[ell], tau=[0.06], z=z, x_hii=[x_hii],
        k=[k], p_ee=[electrons.power(k, z, x_hii, jk.planck18())],
    )  # fmt: skip
    whole = jk.ksz_spectrum(ell, history, electrons).patchy
    choices = {"k_min": 0.03}, {"x_end": 0.97}, {"k_min": 0.03, "x_end": 0.97}
    for line, cut in zip(jk.plots.cuts(catalogue).axes[0].lines, choices, strict=False):
        expected = 100 * (jk.ksz_spectrum(ell, history, electrons, **cut).patchy / whole - 1)
        np.testing.assert_allclose(line.get_ydata(), expected, atol=0.03)
