import jax
import numpy as np
import pytest

import jaxksz as jk
from jaxksz.observation.spectra.primary import primary_cmb
from tests.references.mflike_mock import CHANNELS, OURS, VALUES, mock_file

mflike = pytest.importorskip("mflike")


@pytest.mark.parametrize("chromatic", [False, True])
def test_the_likelihood_is_mflikes_own(chromatic, tmp_path, monkeypatch):
    monkeypatch.setattr(mflike.TT, "install_options", {})  # or it looks for its own data
    path = mock_file(tmp_path / "mock.fits", chromatic=chromatic)
    cuts = {"polarizations": ["TT"], "scales": {"TT": [1000, 8500]}, "symmetrize": False}
    theirs = mflike.TT(
        {
            "data_folder": str(tmp_path),
            "input_file": path.name,
            "defaults": cuts,
            "packages_path": str(tmp_path),
        }
    )
    beams = {"beam_profile": {"beam_from_file": None}} if chromatic else {}
    foregrounds = mflike.BandpowerForeground(theirs.get_fg_requirements() | beams)
    foregrounds.must_provide(fg_totals=theirs.get_fg_requirements())  # as Cobaya would
    given = dict(VALUES.values()) | {"a_kSZ": 2.3, "beta_s": -2.6, "calG_all": 1}
    given |= {
        "T_d": 9.7,
        "T_effd": 19.6,
        "beta_d": 1.5,
        "alpha_s": 1,
        "alpha_p": 1,
        "alpha_dT": -0.6,
    }
    gains = np.array([1.001, 0.999, 1.0])
    given |= {f"cal_{name}": 1 / gain for name, gain in zip(CHANNELS, gains, strict=True)}
    cmb = {"tt": primary_cmb(np.arange(9002.0))[0]}
    expected = -2 * theirs.loglike(cmb, foregrounds.get_foreground_model_totals(**given), **given)

    data = jk.read_spectra(path)
    found = data.minus_2_log_likelihood(OURS, 2.3 * data.ksz_template(data.ell), gains)
    assert found + 180 * np.log(2 * np.pi) == pytest.approx(expected, abs=0.1)


@pytest.mark.slow
def test_a_fit_of_a_sacc_file_finds_its_ksz(tmp_path):
    data = jk.read_spectra(mock_file(tmp_path / "mock.fits"))
    found = jk.fit(data, model="template", key=jax.random.key(0)).summary()["ksz_3000"]
    assert abs(found.mean - 2) < 3 * found.sigma < 1.5
