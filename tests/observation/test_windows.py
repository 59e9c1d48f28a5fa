import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxksz as jk
from tests.support import INTERIOR

KEY = jax.random.key(0)
EDGES = np.array([1500, 2500, 3000, 4000, 6000, 9000])


def total(ell):
    return np.asarray(jk.Emulator.load()(INTERIOR, ell).patchy) + 2.9 * jk.late_template(ell)


def gaussians(centres, width):
    ell = np.arange(2.0, 16_000)
    weights = np.exp(-(((ell - centres[:, None]) / width) ** 2) / 2)
    return jk.Windows(ell, weights / weights.sum(axis=1, keepdims=True))


def test_a_mock_is_the_mean_over_each_band_with_each_modes_variance():
    data, survey = (
        jk.mock(INTERIOR, windows=jk.Windows.top_hat(EDGES), setup="optimistic"),
        jk.Survey.named("stage4"),
    )
    for band, ell in enumerate(map(np.arange, EDGES[:-1], EDGES[1:])):
        variance = survey.sigma(ell, total(ell), delta_ell=1, setup="optimistic") ** 2
        assert data.d_ell[band] == pytest.approx(total(ell).mean(), rel=3e-5)
        assert data.sigma[band] == pytest.approx(variance.sum() ** 0.5 / ell.size, rel=1e-4)


@pytest.mark.parametrize("bands", [8, 60])
@pytest.mark.slow
def test_a_fit_averages_its_model_over_the_windows(bands, tmp_path, float32):
    windows = gaussians(np.linspace(2500, 9000, bands), 2400 / bands)
    inside = (windows.ell > 500) & (windows.ell < 14_500)
    d_ell = windows.weights[:, inside] @ total(windows.ell[inside])
    data = jk.Bandpowers(windows.centres, d_ell, np.full(bands, 3e-4), windows=windows)
    posterior = jk.fit(data, key=KEY, model="stand-in", sky=False, fixed=INTERIOR, ess=200_000)
    assert posterior.summary()["a_hksz"].mean == pytest.approx(2.9, abs=2e-4)
    assert posterior.chi_squared < 0.3
    posterior.save(tmp_path / "posterior.h5")
    assert jk.Posterior.load(tmp_path / "posterior.h5").data.windows == windows


def test_overlapping_windows_correlate_the_noise_that_mocks_draw():
    windows = gaussians(np.array([5000.0, 5400]), 300)
    silent = jk.Model(lambda p, ell: 0 * ell, {"idle": (0, 1)}, smooth=True)
    stack = jk.prior_mocks(2000, key=KEY, windows=windows, model=silent, setup="optimistic")
    assert np.corrcoef(stack.d_ell.T)[0, 1] == pytest.approx(
        np.exp(-(400**2) / 4 / 300**2), abs=0.05
    )


def test_windows_go_to_files_and_back_or_nothing_is_written(tmp_path):
    data = jk.mock(INTERIOR, windows=jk.Windows.top_hat(EDGES))
    with pytest.raises(jk.InputError, match="windows file"):
        data.write(tmp_path / "bands.csv")
    with pytest.raises(jk.InputError, match="does not exist"):
        data.write(tmp_path / "bands.csv", windows=tmp_path / "nowhere" / "windows.csv")
    assert not [*tmp_path.iterdir()]
    data.write(tmp_path / "bands.csv", windows=tmp_path / "windows.csv")
    assert (
        jk.Bandpowers.read(tmp_path / "bands.csv", windows=tmp_path / "windows.csv").windows
        == data.windows
    )


@given(st.lists(st.integers(2, 9000), min_size=2, max_size=8, unique=True))
def test_top_hats_are_centred_between_their_edges(edges):
    edges = np.sort(edges)
    np.testing.assert_allclose(jk.Windows.top_hat(edges).centres, (edges[1:] + edges[:-1] - 1) / 2)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jk.Windows([2, 3], [[1e6, 1e6]]), "a window's sum"),
        (lambda: jk.Windows([2, 3, 4], np.ones((3, 1))), r"shape \(band, ell\)"),
        (lambda: jk.mock(INTERIOR, windows=jk.Windows.top_hat([300, 900])), "outside 500 to 14500"),
        (
            lambda: jk.Bandpowers(
                [3500, 2500], [1, 1], [1, 1], windows=jk.Windows.top_hat([2000, 3000, 4000])
            ),
            "centred on",
        ),
    ],
)
def test_bad_windows_are_refused(call, message):
    with pytest.raises(jk.InputError, match=message):
        call()


def test_a_file_of_windows_can_have_its_columns_in_any_order_and_a_note(tmp_path):
    rows = ["High;Low;Multipole;Note", "0;0,5;1000;ok", "0,5;0,5;1500;ok", "0,5;0;2000;redone"]
    (tmp_path / "windows.csv").write_text("\n".join(rows))
    (tmp_path / "bands.csv").write_text("1250 2.5 0.1\n1750 2.8 0.1")
    data = jk.Bandpowers.read(tmp_path / "bands.csv", windows=tmp_path / "windows.csv")
    assert data.windows == jk.Windows([1000, 1500, 2000], [[0.5, 0.5, 0], [0, 0.5, 0.5]])
