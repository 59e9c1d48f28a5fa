import json
import os
from itertools import combinations_with_replacement

import jax
import numpy as np
import pytest

import jaxksz as jk
from jaxksz.cli.main import main
from jaxksz.inference.problem import Problem
from jaxksz.likelihoods.foregrounds import split
from jaxksz.observation.spectra import spt, spt3g
from tests.references.spt_release import NAMES, lay_out

KEY = jax.random.key(0)
POINTS = "upstream_test", "best_fit", "no_ksz_no_xi", "everything_moved"
DATA = "likelihood/data/spt_hiell_2020/spt_hiell_2020"
made_up_windows = pytest.mark.filterwarnings("ignore:POOR FIT")


@pytest.fixture(scope="module")
def release(shared, tmp_path_factory):
    return lay_out(shared / "spt_high_ell", tmp_path_factory.mktemp("spt"))


@pytest.fixture(scope="module")
def spectra(release):
    return jk.read_spectra(release)


@pytest.fixture(scope="module")
def reference(shared):
    return json.loads((shared / "reference/cmb_likelihoods.json").read_text())


@pytest.mark.parametrize("point", POINTS)
def test_spts_likelihood_and_foregrounds_are_the_public_ones(point, spectra, reference, shared):
    expected, folder = reference["spt_high_ell"][point], shared / "spt_high_ell"
    given, path = expected["params"], folder / expected["cmb_file"]
    values = {ours: given[theirs] for ours, theirs in NAMES.items()}
    cmb = np.load(path) if path.suffix == ".npy" else np.loadtxt(path)[:, 1]
    patchy = jk.LateTemplate(*np.loadtxt(next(folder.glob("ptsrc/*patchy_no*")))[2:].T)
    ksz = given["czero_ksz"] * spectra.ksz_template(spectra.ell) + given["czero_ksz2"] * patchy(
        spectra.ell
    )
    gains = [given[f"mapCal{name}"] for name in spectra.channels]
    found = spectra.with_changes(cmb=cmb[10:]).minus_2_log_likelihood(values, ksz, gains)
    assert found == pytest.approx(
        expected["beam_standin"]["chi2"] + expected["beam_standin"]["logdet"], abs=0.2
    )

    unbinned = expected["unbinned_foregrounds"]
    parts = spectra.foregrounds(values, unbinned["ell"])
    parts["clustered"] = parts["one-halo dust"] + parts["two-halo dust"]
    names = {"dusty_poisson": "Poisson dust", "dusty_clustered": "clustered", "tsz": "tSZ"}
    names |= {"radio": "radio", "cirrus": "cirrus", "tsz_cib": "tSZ x dust"}
    for (i, first), (j, second) in combinations_with_replacement(enumerate(spectra.channels), 2):
        for theirs, ours in names.items():
            np.testing.assert_allclose(
                parts[ours][i, j], unbinned[f"{first}x{second}"][theirs], 1e-6
            )


def test_made_up_windows_never_pass_for_spts(release, spectra, reference, monkeypatch):
    expected = reference["spt_high_ell"]["upstream_test"]["beam_standin"]["minus_2_loglike"]
    assert spt.value_at_test_point(spectra) == pytest.approx(expected, abs=0.1)
    assert "NOT SPT'S PUBLISHED DATA" in Problem(spectra).heading[2]
    monkeypatch.setattr(spt, "PUBLISHED_VALUE", expected)
    assert jk.read_spectra(release / f"{DATA}.info").origin.startswith("SPT-SZ and SPTpol")


def test_the_split_likelihood_is_the_whole_one(spectra):
    """But for the beams' errors, which it takes as fractions of the best fit."""
    held = spectra.with_changes(
        cmb_errors=spectra.cmb_errors[:0], calibration_errors=0 * spectra.covariance
    )
    parts, rng = split(held, own_template=True), np.random.default_rng(0)
    best, differences = dict(parts.spectra.best_fit), []
    for _ in range(20):
        values = {name: x * rng.normal(1, 0.01) for name, x in best.items()}
        amplitude = values.pop("ksz_3000")
        ksz, rest = parts.of(held.d_ell - held.binned_foregrounds(values))
        ours = rest @ rest + (ksz[0] - amplitude) ** 2 / parts.covariance.item()
        differences.append(
            ours - held.minus_2_log_likelihood(values, amplitude * held.ksz_template(held.ell))
        )
    assert np.std(differences) < 0.5


@pytest.mark.parametrize("suffix", [".bp_file", "_cov.bin", "_window.bin", "_beamerr.bin", ".info"])
def test_a_missing_or_damaged_file_is_named(suffix, shared, tmp_path):
    path = lay_out(shared / "spt_high_ell", tmp_path) / f"{DATA}{suffix}"
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(jk.InputError, match=f"{path.name}.* damaged"):
        jk.read_spectra(tmp_path)
    path.unlink()
    with pytest.raises(
        jk.InputError, match="spt_hiell_" + ("" if suffix == ".info" else f"2020{suffix}")
    ):
        jk.read_spectra(tmp_path)


@pytest.mark.parametrize("measurement", ["spt", "spt3g", "gorce22"])
def test_a_number_from_the_same_sky_is_refused(measurement, spectra, tmp_path):
    spectra.as_bands(np.array([2000, 3000]), np.full(2, 3), np.eye(2)).write(tmp_path / "ksz.csv")
    bands = jk.Bandpowers.read(tmp_path / "ksz.csv")
    for data in spectra, bands:
        with pytest.raises(jk.InputError, match="cannot be combined"):
            jk.fit(data, measurements=measurement, key=KEY)
    assert "NOT SPT'S" in bands.origin


@pytest.mark.slow
def test_the_template_fit_is_that_of_nuts_on_the_public_likelihood(release, shared, capsys):
    cmb = shared / "spt_high_ell/cmb_r21_fixed_lcdm.txt"
    assert (
        main(["fit", "--spectra", str(release), "--model", "template", "--cmb", str(cmb), "--json"])
        == 0
    )
    found = json.loads(capsys.readouterr().out)["parameters"]
    for name, (mean, sigma) in {
        "ksz_3000": (3.61, 1),
        "tsz_3000": (4.23, 0.51),
        "xi": (0.058, 0.037),
    }.items():
        assert (found[name]["mean"], found[name]["sigma"]) == pytest.approx(
            (mean, sigma), abs=0.1 * sigma
        )


@pytest.mark.slow
@made_up_windows
def test_the_ksz_band_powers_give_the_full_fit(release, spectra, tmp_path):
    assert main(["extract", str(release), "--out", str(tmp_path / "ksz.csv")]) == 0
    full = jk.fit(spectra, key=KEY, measurements="planck-tau")
    quick = jk.fit(jk.Bandpowers.read(tmp_path / "ksz.csv"), key=KEY, measurements="planck-tau")
    for name, estimate in quick.summary().items():
        assert estimate[:2] == pytest.approx(full.summary()[name][:2], abs=0.1 * estimate.sigma)
    full.save(tmp_path / "posterior.h5")
    assert repr(jk.Posterior.load(tmp_path / "posterior.h5")) == repr(full)


def test_spt3gs_likelihood_is_candls(reference):
    """Its data are in candl-like 1.8.2's wheel: set this variable to where that is unpacked."""
    if not (folder := os.environ.get("JAXKSZ_TEST_CANDL")):
        pytest.skip("SPT-3G 2018's data are not at hand")
    data = jk.read_spectra(folder, cmb=f"{folder}/candl/tests/SPT3G_2018_TTTEEE_test_spec.txt")
    for point in reference["spt3g_2018"].values():
        given = point["params"]
        lensed = data.with_changes(cmb=data.cmb + data.cmb_errors[-1] * given["Kappa"] / 0.00045)
        found = lensed.minus_2_log_likelihood(
            {ours: given[theirs] for ours, theirs in spt3g.NAMES.items()},
            given["TT_kSZ_Amp"] * data.ksz_template(data.ell),
            [1 / given[f"Tcal{name}"] for name in data.channels],
        )
        assert found == pytest.approx(-2 * point["TT_only"]["loglike_no_priors"], abs=0.1)
