import subprocess
import sys

import numpy as np
import pytest

import jaxksz as jk
from jaxksz.cli.main import main
from jaxksz.interop.sacc import read_bands
from tests.support import INTERIOR, PARAMETRIC

ELL = np.array([100, 257, 1000, 3000, 8999])


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "cl_ksz.dat"
    assert main(["template", "--out", str(path), "--at", "z_mid=7.5"]) == 0
    total = jk.ksz_spectrum(ELL, jk.PowerLawHistory(7.5, 5.5), jk.GorceElectrons(3.7, 0.1)).total
    return str(path), np.asarray(total)


def test_fgspectra_finds_every_multipole_of_a_template(template):
    shape = pytest.importorskip("fgspectra.power").PowerSpectrumFromFile(template[0])
    np.testing.assert_allclose(shape(ell=ELL, ell_0=3000), template[1] / template[1][3], rtol=2e-3)
    assert (shape(ell=np.arange(2, 20_001), ell_0=3000) > 0).all()
    np.testing.assert_allclose(np.loadtxt(template[0])[ELL - 2, 1], template[1], rtol=2e-3)


def test_mflike_scales_a_template_by_its_own_amplitude(template):
    pytest.importorskip("mflike")
    from jaxksz.interop.mflike import BandpowerForeground

    theory = BandpowerForeground({"ksz_template": template[0], "requested_cls": ["tt"]})
    others = dict.fromkeys(theory.params, 1.0) | {"T_d": 10, "T_effd": 20, "a_kSZ": 2.0}
    spectra = theory.get_foreground_model(ell=ELL[:4], **others)
    expected = 2 * template[1][:4] / template[1][3]
    np.testing.assert_allclose(spectra["tt", "kSZ", "LAT_93", "LAT_145"], expected, rtol=2e-3)
    with pytest.raises(jk.InputError, match=r"from 3000 to 25000, but .* from 2 to 20000"):
        theory.get_foreground_model(ell=np.array([3000, 25_000]), **others)


def test_a_template_of_an_emulator_is_for_the_sky_and_says_whose_it_is(tmp_path):
    point, emulator = INTERIOR | {"a_hksz": 2.0}, jk.Emulator.load()
    jk.write_template(tmp_path / "t.dat", point, model=emulator, part="patchy")
    expected = 1.33 * np.exp(0.32 * 0.03**0.5) * float(emulator(INTERIOR, 3000).patchy)
    assert np.loadtxt(tmp_path / "t.dat")[2998] == pytest.approx([3000, expected], rel=1e-3)
    assert "not LoReLi II" in (tmp_path / "t.dat").read_text()
    with pytest.raises(jk.InputError, match="needs a value for a_hksz"):
        jk.write_template(tmp_path / "t.dat", PARAMETRIC, model="parametric")


def test_getdist_has_the_samples_the_edges_and_the_catalogue(posterior):
    pytest.importorskip("getdist")
    samples = jk.to_getdist(posterior)
    for name, draws in posterior.samples.items():
        assert samples.mean(name) == pytest.approx(draws.mean())
        assert samples.paramNames.parWithName(name).isDerived == (name not in posterior.bounds)
    assert (samples.getLower("f_esc"), samples.getUpper("f_esc")) == (0.05, 0.5)
    assert samples.getGelmanRubin() < 0.05 and "not LoReLi II" in samples.label


@pytest.mark.parametrize("quantity", ["C_ell", "D_ell"])
def test_a_sacc_file_follows_saccs_conventions_and_comes_back(tmp_path, quantity):
    sacc = pytest.importorskip("sacc")
    data = jk.mock(INTERIOR, windows=jk.Windows.top_hat([2000, 2500, 3500, 5000]))
    jk.write_sacc(tmp_path / "bands.fits", data, quantity=quantity)

    file = sacc.Sacc.load_fits(str(tmp_path / "bands.fits"))
    _, values, rows = file.get_ell_cl("cl_00", "ksz", "ksz", return_ind=True)
    window = file.get_bandpower_windows(rows)
    ell = window.values
    theory = jk.Emulator.load()(INTERIOR, ell).patchy + 2.9 * jk.late_template(ell)
    theory = theory * (2 * np.pi / (ell * (ell + 1)) if quantity == "C_ell" else 1)
    np.testing.assert_allclose(window.weight.T @ np.asarray(theory), values, rtol=1e-4)

    again = jk.read_sacc(tmp_path / "bands.fits")
    for name in "ell", "d_ell", "covariance":
        np.testing.assert_allclose(getattr(again, name), getattr(data, name), rtol=1e-6)
    np.testing.assert_allclose(again.windows.weights, data.windows.weights)


@pytest.mark.parametrize(
    "name, start",
    [
        ("b.hdf5", b"\x89HDF"),
        ("b.H5", b"\x89HDF"),
        ("b.fits.gz", b"\x1f\x8b"),
        ("b.sacc", b"SIMPLE"),
    ],
)
def test_a_sacc_file_is_what_its_suffix_says(tmp_path, name, start):
    sacc, path = pytest.importorskip("sacc"), tmp_path / name
    data = jk.mock(INTERIOR, windows=jk.Windows.top_hat([2000, 2500, 3500]))
    for _ in range(2):  # the second replaces the first
        jk.write_sacc(path, data, quantity="D_ell")
    assert path.read_bytes().startswith(start)
    np.testing.assert_allclose(read_bands(path, None, None, None, None).d_ell, data.d_ell)
    if not name.endswith(".gz") or hasattr(sacc.utils, "maybe_decompress"):
        np.testing.assert_allclose(sacc.Sacc.load(str(path)).mean, data.d_ell)


def test_plain_fits_under_another_suffix_still_opens(tmp_path):
    """As 0.1.0 wrote them."""
    pytest.importorskip("sacc")
    jk.write_sacc(path := tmp_path / "b.fits", jk.mock(INTERIOR))
    for name in "b.hdf5", "b.fits.gz":
        path = path.rename(tmp_path / name)
        np.testing.assert_allclose(jk.read_sacc(path).d_ell, jk.mock(INTERIOR).d_ell, rtol=1e-6)


@pytest.mark.slow
def test_someone_elses_sacc_file_must_say_what_it_holds(tmp_path):
    sacc = pytest.importorskip("sacc")
    file, path, ell = sacc.Sacc(), tmp_path / "theirs.fits", np.array([2249.5, 2749.5])
    edges = [sacc.TopHatWindow(2000, 2500), sacc.TopHatWindow(2500, 3000)]
    for tracer, level in ("ilc", 3.0), ("other", 9.0):
        file.add_tracer("Misc", tracer)
        file.add_ell_cl("cl_00", tracer, tracer, ell, level * 2 * np.pi / (ell * (ell + 1)), edges)
    file.add_covariance(1e-15 * np.eye(4))
    file.save_fits(str(path))
    for options, message in [
        ({}, "C_ell or D_ell"),
        ({"quantity": "C_ell"}, "ilc x ilc, other x other"),
        ({"quantity": "D_ell", "tracers": ("ilc", "ilc")}, "typical D_ell"),
    ]:
        with pytest.raises(jk.InputError, match=message):
            jk.read_sacc(path, **options)
    data = jk.read_sacc(path, quantity="C_ell", tracers=("ilc", "ilc"))
    np.testing.assert_allclose(data.d_ell, 3)
    flat_c_ell = data.windows.ell * (data.windows.ell + 1)
    np.testing.assert_allclose(data.windows.weights @ flat_c_ell, ell * (ell + 1))
    assert main(["fit", str(path), "--quantity", "C_ell", "--tracers", "ilc,ilc"]) == 0
    with pytest.raises(jk.InputError, match="not a SACC file that jaxksz wrote"):
        jk.write_sacc(path, data)
    path.write_bytes(b"ell D_ell sigma")
    with pytest.raises(jk.InputError, match="damaged or unreadable"):
        jk.read_sacc(path)


@pytest.mark.parametrize("extra", ["cobaya", "candl", "mflike", "getdist", "sacc"])
def test_a_missing_extra_gets_one_line(extra, monkeypatch, posterior):
    for name in [name for name in sys.modules if name.partition(".")[0] == extra]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, extra, None)
    monkeypatch.delitem(sys.modules, f"jaxksz.interop.{extra}", raising=False)
    calls = {"getdist": lambda: jk.to_getdist(posterior), "sacc": lambda: jk.read_sacc("a.fits")}
    with pytest.raises(
        ImportError, match=rf'^{extra} is not installed: pip install "jaxksz\[{extra}\]"$'
    ):
        calls.get(extra, lambda: __import__(f"jaxksz.interop.{extra}"))()


CANDL = """
import sys, candl, jax, numpy as np, jaxksz as jk
like = candl.Like(sys.argv[1], feedback=False)
assert like.required_nuisance_parameters == ["ns", "z_mid"]
blank = {"Dl": {"TT": np.zeros(3999), "EE": np.zeros(3999)}, "ns": 0.97}
log_like = lambda z_mid: like.log_like(blank | {"z_mid": z_mid})
model = jk.PowerLawHistory(7.2, 5.5), jk.GorceElectrons(3.7, 0.1)
total = jk.ksz_spectrum([1500, 3000], *model, cosmology=jk.Cosmology(n_s=0.97)).total
np.testing.assert_allclose(log_like(7.2), -np.sum((total - 3) ** 2) / 2, rtol=3e-3)
difference = (log_like(7.2001) - log_like(7.1999)) / 2e-4
np.testing.assert_allclose(jax.jacfwd(log_like)(7.2), difference, rtol=1e-3)
assert log_like(5.0) == -np.inf

given = blank | {"z_mid": 7.2, "H0": 72.0, "mnu": 0.06}
total = jk.ksz_spectrum([1500, 3000], *model, cosmology=jk.Cosmology(n_s=0.97, H0=72)).total
np.testing.assert_allclose(like.log_like(given), -np.sum((total - 3) ** 2) / 2, rtol=3e-3)
assert like.log_like(given | {"mnu": 0.3}) == -np.inf

with open(sys.argv[1], "a") as file:
    file.write("beam_correlation_file: beams.txt\\nlikelihood_form: gaussian_beam_detcov\\n")
like = candl.Like(sys.argv[1], feedback=False)
assert log_like(5.0) < log_like(7.2) - 1000
"""


@pytest.mark.slow
def test_candl_differentiates_a_likelihood_through_the_foreground(tmp_path):
    from importlib.util import find_spec

    if find_spec("candl") is None:
        pytest.skip("candl is not installed")
    ell = np.arange(2, 4001)
    for spectrum in "TT", "EE":
        windows = np.column_stack([ell, ell == 1500, ell == 3000])
        np.savetxt(tmp_path / f"{spectrum}_150x150_window_functions.txt", windows)
    np.savetxt(tmp_path / "bands.txt", [3, 3, 0, 0])
    np.savetxt(tmp_path / "covariance.txt", np.eye(4))
    np.savetxt(tmp_path / "beams.txt", np.full((4, 4), 1e-4))
    (tmp_path / "like.yaml").write_text("""
name: toy
band_power_file: bands.txt
covariance_file: covariance.txt
window_functions_folder: ./
spectra_info: [{TT 150x150: 2}, {EE 150x150: 2}]
data_model:
  - Module: jaxksz.interop.candl.KSZForeground
    fixed: {z_end: 5.5, log10_alpha0: 3.7, kappa: 0.1}
    free: [n_s]
    affected_specs: [TT 150x150, TT 90x90]
    renames: {n_s: ns}
""")
    # In a process of its own, since importing candl switches JAX to float64.
    done = subprocess.run(
        [sys.executable, "-c", CANDL, tmp_path / "like.yaml"], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-2000:]
