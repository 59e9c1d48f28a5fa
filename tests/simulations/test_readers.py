import os
import pickle
import shutil

import h5py
import numpy as np
import pytest

import jaxksz as jk
from jaxksz.simulations import loreli
from tests import runs
from tests.runs import BOX, direct_spectra, toy

pytestmark = pytest.mark.filterwarnings("ignore::jaxksz.errors.SuiteWarning")
RUN = toy()
EXPECTED = np.array(
    [direct_spectra(*cubes[:2], BOX, cubes[2]) for cubes in zip(*RUN[1:], strict=True)]
)
HISTORY = RUN.x_hii.mean(axis=(1, 2, 3))
SETTINGS = {"f_x": 2, "r_hs": 0.4, "log10_tau_sf": 1, "log10_m_min": 9, "f_esc": 0.3}
CUBE = "postprocessing/cubes/xion/xion_256_out009.dat"


def only(paths, **options):
    (run,) = jk.reconstruct(paths, **{"bins": 10} | options).runs
    return run


@pytest.fixture
def folder(tmp_path):
    return runs.write_loreli(tmp_path / "simu12958", RUN)


def test_the_same_cubes_give_the_same_in_every_format(tmp_path, folder):
    shuffled = runs.Toy(*(array[[3, 0, 7, 1, 2, 6, 5, 4]] for array in RUN))
    sources = [
        jk.Run("arrays", **shuffled._asdict(), box_mpc=BOX),
        runs.write_stacked(tmp_path / "one.h5", shuffled, velocities=True),
        runs.write_coevals(tmp_path / "v3", RUN, 3),
        sorted(runs.write_coevals(tmp_path / "v4", RUN, 4).iterdir()),
        folder,
    ]
    found = list(map(only, sources))
    assert [run.id for run in found] == ["arrays", "one", "v3", "v4", "simu12958"]
    for run in found:
        np.testing.assert_equal(run.z, RUN.z)
        np.testing.assert_allclose(run.k, EXPECTED[0, 0], rtol=1e-9)
        np.testing.assert_allclose(run.p_ee, EXPECTED[:, 2], rtol=2e-5)
        np.testing.assert_allclose(run.x_hii, HISTORY, rtol=1e-5)
        # A cosmology that is spelt out has no massive neutrino.
        np.testing.assert_allclose([run.tau, *run.patchy], [found[0].tau, *found[0].patchy], 0.02)
    for run in found[:-1]:
        np.testing.assert_allclose(run.p_momentum, EXPECTED[:, 3], rtol=2e-5)
    assert found[-1].patchy_momentum is None and found[-1].parameters == pytest.approx(SETTINGS)
    assert only(sources[1], velocities=False).p_momentum is None


@pytest.mark.parametrize("version", [3, 4])
def test_21cmfasts_own_files(shared, version):
    path = shared / f"21cmfast/native_v{version}"
    run, names = (
        only(path),
        {3: ("density", "xH_box"), 4: ("OutputFields/density", "OutputFields/neutral_fraction")},
    )
    with h5py.File(path / "coeval_z07.50.h5") as file:
        delta, neutral = (
            file["PerturbedField"][names[version][0]][...],
            file["IonizedBox"][names[version][1]][...],
        )
    np.testing.assert_allclose(run.z, [14, 11, 9.5, 8.5, 7.5, 6.8, 6.2, 5.5])
    np.testing.assert_allclose(
        [run.k, run.p_ee[4]], direct_spectra(1.0 + delta, 1.0 - neutral, 96)[::2], 1e-4
    )
    assert run.cosmology["sigma_8"] == 0.8102 and run.cosmology["h"] == 0.6766
    assert run.cosmology["y_he"] == pytest.approx({3: 0.245, 4: 0.24}[version])
    assert run.parameters["ALPHA_ESC"] == -0.5 and run.patchy_momentum is not None


def test_version_4_can_leave_out_its_box(shared):
    found = jk.reconstruct(shared / "21cmfast/native_v4_variants").runs
    assert [2 * np.pi / run.k[0] for run in found] == pytest.approx([64, 48])


@pytest.mark.parametrize("grid, box", [({}, 24), ({"LOWRES_CELL_SIZE_MPC": 2.0}, 32)])
def test_a_box_that_is_longer_than_it_is_wide(tmp_path, grid, box):
    run = toy(shape=(16, 16, 24))
    found = only(runs.write_coevals(tmp_path / "long", run, 4, grid=grid))
    expected = direct_spectra(run.density[4], run.x_hii[4], (box, box, 1.5 * box))
    np.testing.assert_allclose([found.k, found.p_ee[4]], expected[::2], rtol=2e-5)


def test_runs_are_told_apart_and_found_once(tmp_path):
    for seed in 1, 2:
        runs.write_coevals(
            tmp_path / "mixed", RUN, 4, {"ZETA": 10 * seed}, seed=seed, stem=f"s{seed}"
        )
        runs.write_stacked(tmp_path / f"set{seed}/run.h5", RUN, {"ZETA": 30 * seed})
    (tmp_path / "set1/loop").symlink_to(tmp_path)
    (tmp_path / "set1/._run.h5").write_text("a Mac's litter")
    (tmp_path / "notes.txt").write_text("not a run")
    jk.reconstruct(tmp_path, out=tmp_path / "simu1.h5")
    result = jk.reconstruct([tmp_path, tmp_path / "set2/run.h5"])
    assert dict(zip(result.catalogue.ids, result.catalogue.varied["ZETA"], strict=True)) == {
        "set1/run.h5": 30, "set2/run.h5": 60, "mixed/s1_z05.80": 10, "mixed/s2_z05.80": 20,
    }  # fmt: skip
    assert not result.warnings
    (tmp_path / "latest").symlink_to(tmp_path / "set2")
    assert "links to another's files" in jk.reconstruct(tmp_path).warnings[0]


@pytest.mark.parametrize(
    "name", ["runtime_parameters_sample.txt", "runtime_parameters_sample_reformatted.txt"]
)
def test_a_real_parameter_file(shared, folder, name):
    (folder / "runtime_parameters_simulation_12958").unlink()
    (folder / name).write_text("A title\n\n" + (shared / "loreli" / name).read_text().upper())
    run = only(folder)
    expected = {
        "f_x": 1,
        "r_hs": 0.4,
        "log10_tau_sf": np.log10(81.919),
        "log10_m_min": 8,
        "f_esc": 0.275,
    }
    assert run.parameters == pytest.approx(expected)
    assert 2 * np.pi / run.k[0] == pytest.approx(296.735905)


def test_a_run_with_only_its_cubes_falls_back_on_the_grid_but_never_on_a_box(folder):
    for name in "runtime_parameters_simulation_12958", "redshift_list.dat", CUBE:
        (folder / name).unlink()
    with pytest.raises(jk.InputError, match="simu12958: the size of the box is unknown"):
        only(folder)
    run = only(folder, box_mpc=BOX)
    assert run.parameters == pytest.approx(loreli.run_parameters(12958), abs=1e-4)
    assert run.z[:4].tolist() == [22.28757, 20.36476, 18.79519, 16.37257]
    assert "009" in run.notes[1]
    assert not only(folder.rename(folder.with_name("simu10485")), box_mpc=BOX).parameters


def test_the_users_box_replaces_the_files_with_a_warning(folder):
    with pytest.warns(jk.SuiteWarning, match="replaces the files' own box of 40"):
        np.testing.assert_allclose(only(folder, box_mpc=2 * BOX).p_ee, 8 * EXPECTED[:, 2], 2e-5)


@pytest.mark.parametrize("early_delivery", [False, True])
def test_twenty_bins_from_text_are_averaged_over_modes(tmp_path, early_delivery):
    folder = runs.write_loreli(tmp_path / "simu10001", RUN)
    shutil.rmtree(folder / "postprocessing/cubes/xion")
    (folder / "snapshots").mkdir()
    (folder / "postprocessing/cubes/ps_dtb").mkdir()
    history = np.c_[RUN.z, HISTORY, RUN.z]
    np.savetxt(folder / "snapshots/diagnostics.dat", history, header="z x_HII other")
    k, modes = 2 * np.pi / BOX * 1.2 ** np.arange(20), np.tile([10, 30], 10)
    for number in range(6, 14):
        power = number / k**2
        columns = (k / 0.674, k**3 * power / (2 * np.pi**2)) if early_delivery else (k, power)
        name = f"postprocessing/cubes/ps_dtb/powerspectrum_electrons{number:03}_logbins.dat"
        np.savetxt(folder / name, np.c_[*columns, modes])
    found = only(folder)
    expected = [(x[::2] + 3 * x[1::2]) / 4 for x in (k, power)]
    np.testing.assert_allclose([found.k, found.p_ee[-1]], expected, 1e-9)
    np.testing.assert_allclose(found.x_hii, HISTORY)
    assert found.weighting == "volume" and "20% low" in found.notes[-1]
    np.testing.assert_allclose(only(folder, bins=None).p_ee[-1], power, 1e-9)
    with pytest.raises(jk.InputError, match=r"electrons006_logbins.dat: the unit of k is unknown"):
        only(folder, box_mpc=10 * BOX)


def write_tree(root):
    """The layout that the authors' reader, catwoman, expects."""
    spectra = root / "ps_ee/simu10485/postprocessing/cubes/ps_dtb"
    spectra.mkdir(parents=True)
    (root / "metadata/param_files").mkdir(parents=True)
    for number, table in enumerate(EXPECTED, 2):
        np.savetxt(spectra / f"powerspectrum_electrons{number:03}_logbins.dat", table[[0, 2, 1]].T)
    np.savetxt(root / "metadata/redshift_list.dat", np.c_[RUN.z, range(2, 10)], ["%g", "%03d"])
    name = "metadata/param_files/runtime_parameters_simulation_10485_reformatted.txt"
    (root / name).write_text("\n".join(runs.loreli_parameter_lines()))
    np.savez(root / "metadata/ion_histories_full.npz", {"10485": {"z": RUN.z, "xe": HISTORY}})
    return root / "metadata/ion_histories_full.npz"


def test_the_authors_tree_takes_its_history_and_parameters_from_its_metadata(tmp_path):
    pickled = write_tree(tmp_path)
    with pytest.raises(jk.InputError, match=r"need a history.*--pickled-histories"):
        jk.reconstruct(tmp_path)
    run = only(tmp_path, pickled_histories=pickled, out=tmp_path / "suite.h5")
    assert run.parameters == pytest.approx(SETTINGS) and run.left_out is None
    np.testing.assert_allclose(
        np.c_[run.z, run.x_hii, run.p_ee], np.c_[RUN.z, HISTORY, EXPECTED[:, 2]]
    )

    np.savez(pickled, {"10485": {"z": RUN.z, "xe": HISTORY**0.9}})
    resumed = only(tmp_path, pickled_histories=pickled, out=tmp_path / "suite.h5")
    np.testing.assert_allclose(resumed.x_hii, HISTORY**0.9)

    (tmp_path / "spectra/Pee").mkdir(parents=True)
    derived = write_p_ee(tmp_path / "spectra/Pee")
    derived.rename(derived.with_name("simu10485_Pee_spectra.npz"))
    unhidden = only(tmp_path)
    assert unhidden.tau == run.tau and unhidden.parameters == pytest.approx(SETTINGS)


def test_a_header_on_a_loreli_file_is_followed_or_refused(folder):
    listing = folder / "redshift_list.dat"
    rows = [f"{number:03} {z}" for number, z in enumerate(RUN.z, 6)]
    listing.write_text("\n".join(["snapshot z", *rows]))
    np.testing.assert_equal(only(folder).z, RUN.z)
    listing.write_text("\n".join(["snapshot a", *rows]))
    with pytest.raises(jk.InputError, match="must name one column z"):
        only(folder)


def write_p_ee(folder, **changes):
    arrays = {"k": EXPECTED[0, 0], "z": RUN.z, "xe": HISTORY, "Pk": EXPECTED[:, 2]} | changes
    np.savez(
        folder / "simu11022_Pee_spectra.npz", **{n: a for n, a in arrays.items() if a is not None}
    )
    return folder / "simu11022_Pee_spectra.npz"


def test_the_authors_p_ee_gives_what_volume_weighted_cubes_do(tmp_path, folder):
    path = write_p_ee(tmp_path)
    derived, cubes = (
        only(path, ell=[2000, 6000]),
        only(folder, ell=[2000, 6000], weighting="volume"),
    )
    np.testing.assert_allclose([derived.tau, *derived.patchy], [cubes.tau, *cubes.patchy], 1e-4)
    assert derived.parameters["log10_m_min"] == 9.6
    assert "needs" in only(path, weighting="mass").left_out
    mixed = jk.reconstruct(tmp_path).catalogue
    assert mixed.ids == ("simu12958",) and "no cubes" in mixed.left_out["simu11022"]


@pytest.mark.parametrize("key, cut", [("Dell", 0.97), ("kSZ", 0.98)])
@pytest.mark.slow
def test_the_authors_d_ell_is_put_right_and_needs_the_pickle_by_name(tmp_path, key, cut):
    z, ell = np.linspace(20, 5, 60), np.geomspace(500, 14000, 30)
    history, electrons = jk.PowerLawHistory(7.5, 5.5), jk.GorceElectrons(3.2, 0.2)
    theirs = jk.ksz_spectrum(ell, history, electrons, x_end=cut, reversed_damping=True).patchy
    np.savez(tmp_path / "kSZ_LoReLi_simu12958.npz", ells=ell, **{key: theirs})
    histories = tmp_path / "ion_histories_full.npz"
    np.savez(histories, {"12958": {"z": z, "xe": np.asarray(history.x_hii(z))}})

    assert "--pickled-histories" in only(tmp_path).left_out
    run = only(tmp_path, pickled_histories=histories)
    right = jk.ksz_spectrum(run.ell, history, electrons, x_end=0.97).patchy
    np.testing.assert_allclose([run.tau, *run.patchy], [jk.optical_depth(history), *right], 0.01)


def test_a_pickle_runs_no_code_whether_or_not_it_is_asked_for(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    histories = tmp_path / "ion_histories_full.npz"
    np.savez(histories, Trap())
    with pytest.raises(jk.InputError, match="read only with --pickled-histories"):
        jk.reconstruct(histories)
    with pytest.raises(jk.InputError, match=r"its pickle calls \w+\.mkdir"):
        jk.reconstruct(write_p_ee(tmp_path), pickled_histories=histories)
    with pytest.raises(jk.InputError, match=r"Pee_spectra\.npz is damaged"):
        jk.reconstruct(write_p_ee(tmp_path, xe=np.array([Trap()])))
    (tmp_path / "simu11022_Pee_spectra.npz").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(jk.InputError, match=r"Pee_spectra\.npz is damaged"):
        jk.reconstruct(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"xe": 1.08 * HISTORY}, r"outside \[0, 1\]"),
        ({"Pk": EXPECTED[:, 2].T}, "mismatched shapes"),
        ({"Pk": np.nan * EXPECTED[:, 2]}, "Pk holds NaN"),
        ({"Pk": EXPECTED[:, 2] * (np.arange(10) != 7)}, "far below its neighbours"),
        ({"z": None}, "the array z is missing"),
        ({"z": RUN.z.round(-1)}, "the redshift 10 is repeated"),
    ],
)
def test_bad_derived_files(tmp_path, change, cause):
    with pytest.raises(jk.InputError, match=rf"simu11022_Pee_spectra\.npz: .*{cause}"):
        jk.reconstruct(write_p_ee(tmp_path, **change))


def rewrite(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda f: os.truncate(f / CUBE, 30_000), r"out009\.dat is truncated"),
        (lambda f: os.truncate(f / CUBE, 0), r"out009\.dat is truncated"),
        (lambda f: os.truncate(f / CUBE, 8 * 8**3), r"mismatched shapes: .*out009\.dat is \(8,"),
        (lambda f: os.truncate(f / CUBE, 8 * 1025**3), r"out009\.dat has shape .* limit of 1024"),
        (lambda f: np.full(16**3, np.nan).tofile(f / CUBE), r"out009\.dat holds NaN"),
        (lambda f: np.full(16**3, 1.2).tofile(f / CUBE), r"out009\.dat gives .* outside \[0, 1\]"),
        (lambda f: shutil.copy(f / CUBE, f / CUBE.replace("256", "128")), "the same snapshot"),
        (lambda f: shutil.rmtree(f / "postprocessing/cubes/dens"), "no snapshot .* has both"),
        (lambda f: shutil.rmtree(f / "postprocessing"), "has no postprocessing"),
        (lambda f: rewrite(f / "redshift_list.dat", "8.8 009", ""), r"out009\.dat is missing from"),
        (
            lambda f: rewrite(f / "redshift_list.dat", "8.8", "8.0"),
            r"8 is repeated, in .*list\.dat",
        ),
        (lambda f: rewrite(f / "redshift_list.dat", "8.8", "8.8 009\n8.7"), "repeated, with diff"),
        (lambda f: rewrite(f / "redshift_list.dat", "8.8", "NaN"), r"list\.dat, line 4: .* NaN"),
        (lambda f: rewrite(next(f.glob("runtime*")), "0.3 ", "3 "), "line 37, for f_esc, = 3"),
        (lambda f: rewrite(next(f.glob("runtime*")), "0.4", "F\n0.4"), "has no number for r_hs"),
    ],
)
def test_bad_loreli_runs(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(jk.InputError, match=cause):
        jk.reconstruct(folder)


def replace(path, name, value, **dataset):
    with h5py.File(path, "r+") as file:
        del file[name]
        if value is not None or dataset:
            file.create_dataset(name, data=value, **dataset)


def set_attribute(path, owner, name, value):
    with h5py.File(path, "r+") as file:
        file[owner].attrs.pop(name, None)
        file[owner].attrs.update({} if value is None else {name: value})


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda p: os.truncate(p, 50_000), "is damaged or unreadable"),
        (lambda p: replace(p, "z", None), "redshifts are missing"),
        (lambda p: replace(p, "z", np.r_[np.nan, RUN.z[1:]]), "redshift is missing"),
        (lambda p: replace(p, "z", np.r_[RUN.z[1], RUN.z[1:]]), "11.5 is repeated"),
        (lambda p: replace(p, "z", RUN.z[1:]), "mismatched shapes"),
        (lambda p: replace(p, "density", None), "no dataset density"),
        (lambda p: replace(p, "density", RUN.density[:, :8]), "mismatched shapes"),
        (lambda p: replace(p, "density", RUN.density), "no density contrast: its mean is 1"),
        (
            lambda p: replace(
                p, "density", None, shape=(8, 4096, 4096, 4096), dtype="f4", chunks=True
            ),
            "limit",
        ),
        (
            lambda p: replace(p, "neutral_fraction", 100 * RUN.x_hii),
            r"fraction\[\d\] gives .* outside",
        ),
        (lambda p: replace(p, "velocity_y", RUN.velocity[:, 1]), "velocity_y.* is its unit right"),
        (lambda p: set_attribute(p, "velocity_x", "units", "cm/s"), "velocities are in 'cm/s'"),
        (lambda p: set_attribute(p, "/", "box_len_Mpc", None), "the size of the box is unknown"),
        (lambda p: set_attribute(p, "/", "box_len_units", "Mpc/h"), "its box is in 'Mpc/h'"),
        (lambda p: set_attribute(p, "/", "h", 67.7), "h = 67.7 is outside"),
        (lambda p: set_attribute(p, "/", "parameters_json", "[1]"), "not a JSON object"),
    ],
)
def test_bad_hdf5_runs(tmp_path, spoil, cause):
    path = runs.write_stacked(tmp_path / "{one}.h5", RUN, velocities=True)
    spoil(path)
    with pytest.raises(jk.InputError, match=rf"\{{one\}}\.h5.*{cause}|{cause}.*\{{one\}}\.h5"):
        jk.reconstruct(path)


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda p, _: os.truncate(p, 50_000), r"z08\.00\.h5 is damaged"),
        (lambda p, _: shutil.copy(p, p.with_name("copy.h5")), r"8 is repeated, in .*copy\.h5"),
        (
            lambda p, dated: set_attribute(p, dated, "redshift", None),
            r"z08\.00\.h5: the redshift is missing",
        ),
    ],
)
def test_bad_coeval_files(tmp_path, version, spoil, cause):
    folder = runs.write_coevals(tmp_path / "run", RUN, version)
    spoil(folder / "coeval_z08.00.h5", "PerturbedField" if version == 4 else "/")
    with pytest.raises(jk.InputError, match=cause):
        jk.reconstruct(folder)


@pytest.mark.parametrize("version", [3, 4])
def test_a_cache_gives_what_its_coevals_do(tmp_path, version):
    """Two runs share their densities, and a third has another seed."""
    cases = {20: (RUN, 1), 30: (toy(z_mid=8.2), 1), 40: (toy(5), 2)}
    for zeta, (run, seed) in cases.items():
        saved = runs.write_coevals(
            tmp_path / f"saved/{zeta}", run, version, {"ZETA": zeta}, seed=seed
        )
        runs.write_cache(tmp_path / "cache", saved, version, seed, zeta)
    cached, whole = (jk.reconstruct(tmp_path / name) for name in ("cache", "saved"))
    assert not cached.warnings and len(cached.runs) == 3
    for run, expected in zip(
        sorted(cached.runs, key=lambda r: r.parameters["ZETA"]), whole.runs, strict=True
    ):
        np.testing.assert_equal(
            [run.parameters, run.patchy, run.patchy_momentum],
            [expected.parameters, expected.patchy, expected.patchy_momentum],
        )
    min((tmp_path / "cache").rglob("PerturbedField*")).unlink()
    assert "has no PerturbedField" in next(
        iter(jk.reconstruct(tmp_path / "cache").damaged.values())
    )


def test_runs_that_differ_only_in_an_option_are_two_and_the_suite_is_told(tmp_path):
    for model, threads in ("ST", 1), ("PS", 2):
        for path in runs.write_coevals(tmp_path, RUN, 4, stem=model).glob(f"{model}*"):
            with h5py.File(path, "r+") as file:
                inputs = file["PerturbedField/InputParameters"]
                inputs.create_group("matter_options").attrs["HMF"] = model
                inputs["simulation_options"].attrs["N_THREADS"] = threads + len(path.name) % 2
    result = jk.reconstruct(tmp_path)
    assert [run.z.size for run in result.runs] == [8, 8]
    assert "differ in 21cmFAST's options (HMF)" in result.warnings[0]


def test_a_light_cone_gets_a_message_of_its_own(tmp_path):
    with h5py.File(tmp_path / "cone.h5", "w") as file:
        file["lightcones/density"] = np.zeros((4, 4, 40))
    with pytest.raises(jk.InputError, match=r"cone\.h5 is a 21cmFAST light cone"):
        jk.reconstruct(tmp_path)
    runs.write_stacked(tmp_path / "run.h5", RUN)
    assert "light cone" in jk.reconstruct(tmp_path).warnings[0]


def test_version_3_has_no_default_box(tmp_path):
    with pytest.raises(jk.InputError, match="the size of the box is unknown"):
        jk.reconstruct(runs.write_coevals(tmp_path / "run", RUN, 3, grid={}))


def test_paths_that_hold_no_run(tmp_path):
    (tmp_path / "notes.txt").write_text("nothing")
    for path, cause in ("absent", "no such file"), ("notes.txt", "is not a"), ("", "holds nothing"):
        with pytest.raises(jk.InputError, match=cause):
            jk.reconstruct(tmp_path / path)
