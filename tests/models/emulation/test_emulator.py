import shutil

import equinox as eqx
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxksz as jk
from jaxksz._core.io.files import DATA
from tests.support import ELL, FIDUCIAL, INTERIOR, assert_gradient_matches_differences

BUNDLED = DATA / "stand_in_emulator.h5"
OUTSIDE = [
    ({"f_esc": 0.51}, r"f_esc = 0\.51"),
    ({"f_x": 0.09}, r"f_x = 0\.09"),
    ({"log10_tau_sf": 1.0, "log10_m_min": 8.1}, r"log10_tau_sf \+ 0\.383 log10_m_min = 4\.10"),
    ({"log10_tau_sf": 1.9, "log10_m_min": 9.5}, r"4\.54 to 5\.09"),
]


def test_every_way_of_calling_gives_one_answer(precision):
    emulator, galaxies = jk.Emulator.load(), jk.Astrophysics(**FIDUCIAL)
    expected = emulator(galaxies, ELL)
    assert expected.patchy.dtype == precision
    assert "not LoReLi II" in expected.catalogue
    many = FIDUCIAL | {"f_esc": np.array([[0.1, 0.275]])}
    answers = [
        emulator(FIDUCIAL, [int(ell) for ell in ELL]).patchy,
        emulator(galaxies, jnp.array(ELL)).patchy,
        jax.jit(emulator)(galaxies, ELL.copy()).patchy,
        emulator(many, ELL).patchy[0, 1],
        jax.jit(lambda e, g, ell: e(g, ell).patchy)(emulator, galaxies, ELL.copy()),
        jax.vmap(lambda f: emulator(FIDUCIAL | {"f_esc": f}, ELL).patchy)(jnp.array([0.275]))[0],
    ]
    for answer in answers:
        np.testing.assert_allclose(answer, expected.patchy, rtol=1e-5)
    assert emulator(galaxies, 3000).patchy.shape == ()


def test_the_history_agrees_with_its_summaries():
    prediction = jk.Emulator.load()(INTERIOR, ELL)
    assert prediction.history.midpoint == pytest.approx(float(prediction.z_mid), abs=1e-4)
    assert prediction.history.duration == pytest.approx(float(prediction.duration), abs=1e-4)
    assert jk.optical_depth(prediction.history) == pytest.approx(float(prediction.tau), abs=1e-4)


def test_gradients_match_differences(float64):
    def outputs(p):
        prediction = jk.Emulator.load()(jk.Astrophysics(*p[:5]), p[5:] * 1e3)
        summaries = prediction.tau, prediction.z_mid, prediction.duration
        return jnp.hstack([prediction.patchy, *summaries, prediction.history.x_hii(6.5)])

    assert_gradient_matches_differences(outputs, [*INTERIOR.values(), 2.2, 7.7])


@pytest.mark.parametrize("change, cause", OUTSIDE)
def test_outside_the_domain_it_raises_or_gives_nan(change, cause):
    emulator, point = jk.Emulator.load(), {n: float(v) for n, v in (FIDUCIAL | change).items()}
    with pytest.raises(jk.InputError, match=cause):
        emulator(point, ELL)
    traced = jax.jit(lambda point: emulator(point, ELL))(point)
    numbers = traced.patchy, traced.tau, traced.z_mid, traced.duration, traced.history.z
    assert np.isnan(np.hstack(numbers)).all()
    assert np.isnan(jax.jit(lambda p: emulator(p, ELL).history.x_hii(7.0))(point))
    gradient = jax.grad(lambda p: emulator(p, ELL).tau)
    assert np.isnan(jax.jit(gradient)(point)["f_esc"])
    with pytest.raises(jk.InputError, match=cause):
        gradient(point)


def test_outside_its_multipoles_it_raises_or_gives_nan():
    emulator = jk.Emulator.load()
    with pytest.raises(jk.InputError, match="ell = 15000 is outside the emulator's range"):
        emulator(FIDUCIAL, [3000, 15000])
    traced = jax.jit(lambda ell: emulator(FIDUCIAL, ell).patchy)(
        jnp.array([499, 500, 14500, 14501])
    )
    assert np.isnan(traced).tolist() == [True, False, False, True]


def test_wrong_parameter_names_are_refused():
    with pytest.raises(jk.InputError, match="expected the parameters f_x"):
        jk.Emulator.load()(FIDUCIAL | {"fesc": 0.2}, ELL)


def test_its_error_is_that_against_real_runs_and_is_correlated():
    covariance = jk.Emulator.load().fractional_covariance(ELL)
    sigma = np.sqrt(covariance.diagonal())
    assert np.all((sigma > 0.045) & (sigma < 0.07))
    assert np.sqrt(np.mean(sigma**2)) == pytest.approx(0.056, abs=0.002)  # as on six fresh runs
    assert covariance[5, 6] / (sigma[5] * sigma[6]) > 0.8
    assert BUNDLED.stat().st_size < 1e6


@pytest.mark.parametrize("stored", [np.float32, np.float64])
def test_weights_saved_in_one_precision_load_in_the_other(tmp_path, stored, precision):
    emulator = jk.Emulator.load()
    ensemble = jax.tree.map(lambda leaf: leaf.astype(stored), emulator.ensemble)
    eqx.tree_at(lambda e: e.ensemble, emulator, ensemble).save(tmp_path / "e.h5")
    loaded = jk.Emulator.load(tmp_path / "e.h5")
    assert (loaded.domain, loaded.catalogue) == (emulator.domain, emulator.catalogue)
    np.testing.assert_equal(loaded.error.patchy, emulator.error.patchy)
    np.testing.assert_allclose(
        loaded(FIDUCIAL, ELL).patchy, emulator(FIDUCIAL, ELL).patchy, rtol=1e-5
    )


def test_a_flipped_byte_is_caught_or_harmless(tmp_path):
    original, path, refused = BUNDLED.read_bytes(), tmp_path / "e.h5", 0
    for position in np.random.default_rng(0).integers(len(original), size=300):
        damaged = bytearray(original)
        damaged[position] ^= 0x10
        path.write_bytes(damaged)
        try:
            assert eqx.tree_equal(jk.Emulator.load(path), jk.Emulator.load())
        except jk.InputError as error:
            assert "damaged" in str(error) and "\n" not in str(error)
            refused += 1
    assert refused > 200


@pytest.mark.parametrize(
    "edit, cause",
    [
        (lambda file: file.attrs.modify("format_version", 2), "version 2 is newer"),
        (lambda file: file.attrs.create("format", "jaxksz-catalogue"), "not 'jaxksz-emulator'"),
        (lambda file: file.pop("weights_1"), "damaged"),
        (lambda file: file["weights_0"].write_direct(np.full((5, 5, 32), np.nan)), "not finite"),
        (lambda file: file.create_dataset("huge", (10**6, 10**6), "f4", chunks=True), "limit"),
    ],
)
def test_edited_files_are_refused(tmp_path, edit, cause):
    path = shutil.copy(BUNDLED, tmp_path / "e.h5")
    with h5py.File(path, "r+") as file:
        edit(file)
    with pytest.raises(jk.InputError, match=cause):
        jk.Emulator.load(path)
