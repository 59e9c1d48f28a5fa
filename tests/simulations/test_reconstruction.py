import json
import os
import signal
import subprocess
import sys
import time
import weakref

import jax
import numpy as np
import pytest
from scipy.interpolate import PchipInterpolator
from scipy.optimize import brentq

import jaxksz as jk
from jaxksz.cli.main import main
from jaxksz.physics.cosmology.rescaling import rescaled
from jaxksz.simulations import projection, suite
from jaxksz.simulations.boxes import fields
from jaxksz.simulations.measurement import Measurement
from tests import runs
from tests.references import mode_sum, quadrature
from tests.runs import BOX, toy

pytestmark = pytest.mark.filterwarnings("ignore::jaxksz.errors.SuiteWarning")
ELL = np.array([1500.0, 3000, 6000])


def arrays(id="run", run=None, **options):
    return jk.Run(id, **(run or toy())._asdict() | {"box_mpc": BOX} | options)


@pytest.fixture
def folder(tmp_path):
    for seed in range(4):
        run = toy(seed, z_mid=7.8 + 0.1 * seed)
        runs.write_stacked(tmp_path / f"suite/run_{seed}.h5", run, {"zeta": 20 + seed})
    return tmp_path / "suite"


@pytest.fixture
def measured(monkeypatch):
    """The runs whose cubes are read."""
    ids, measure = [], suite.measure
    monkeypatch.setattr(
        suite, "measure", lambda run, **o: (ids.append(run.id), measure(run, **o))[1]
    )
    return ids


@pytest.mark.parametrize("weighting", ["mass", "volume"])
def test_tables_give_the_spectrum_of_direct_quadrature(camb_cosmology, weighting):
    """The era ends by the volume-weighted history, and the mean density follows the weighting."""
    by_volume, model = quadrature.power_law(7.5, 5.5), quadrature.gorce(3.7, 0.1)
    x_hii = (lambda z: by_volume(z) ** 0.85) if weighting == "mass" else by_volume
    z, k = np.linspace(19, 5.5, 55), np.geomspace(0.005, 8, 40)
    p_ee = np.array([model(k, x_hii(at), camb_cosmology.spectra_at(at)[1](k)) for at in z])
    # With this for a momentum spectrum, the integral is over redshift alone.
    p_momentum = 1e7 * np.outer(1 + z, k**-2)
    run = Measurement(
        code="", parameters={}, z=z, x_hii=by_volume(z), x_hii_mass=by_volume(z) ** 0.85, k=k,
        k_range=k[[0, -1]], p_ee=p_ee, p_momentum=p_momentum,
    )  # fmt: skip
    era = projection.patchy_era(run, weighting, 0.97)
    found = projection.project(run, era, ELL)

    z_end = brentq(lambda z: by_volume(z) - 0.97, 5.5, 7)
    expected = quadrature.spectrum(camb_cosmology, ELL, x_hii, model, z_end, 19)
    assert era.z_end == pytest.approx(z_end, abs=1e-3)
    assert found.tau == pytest.approx(quadrature.optical_depth(camb_cosmology, x_hii), rel=5e-4)
    np.testing.assert_allclose(found.patchy, expected, rtol=4e-3)

    z = np.linspace(z_end, 19, 2000)
    speed = camb_cosmology.growth_rate(z) * camb_cosmology.hubble(z) / (1 + z)
    weight = quadrature.line_of_sight_weight(camb_cosmology, x_hii, z) / speed**2
    integral = np.trapezoid(weight * 1e7 * (1 + z) * camb_cosmology.distance(z) ** 2, z) / ELL**2
    np.testing.assert_allclose(found.patchy_momentum, quadrature.to_d_ell(ELL, integral), 2e-3)


def test_a_run_that_stops_just_past_the_cut_is_ionised_afterwards(camb_cosmology):
    run = toy()
    x_hii = np.concatenate([run.x_hii[:-1], np.full((1, 16, 16, 16), 0.9701)])
    x_hii[:-1] = np.minimum(x_hii[:-1], 0.95)
    (found,) = jk.reconstruct(arrays(x_hii=x_hii)).runs
    ln_x = PchipInterpolator(run.z[::-1], np.log((run.density * x_hii).mean(axis=(1, 2, 3)))[::-1])

    def x_mass(z):
        return np.where(z < run.z[-1], 1, (z <= run.z[0]) * np.exp(ln_x(z.clip(5, 14))))

    assert found.tau == pytest.approx(quadrature.optical_depth(camb_cosmology, x_mass), rel=5e-4)
    assert found.weighting == "mass" and (found.x_hii_mass[1:4] > found.x_hii[1:4]).all()


def test_the_figures_that_the_manual_gives_for_a_21cmfast_run(shared):
    path = shared / "21cmfast/run_a.h5"
    mass, volume, paper = (
        jk.reconstruct(path, ell=ELL, **options).runs[0]
        for options in ({}, {"weighting": "volume"}, {"bins": 10})
    )
    np.testing.assert_allclose(volume.patchy / mass.patchy, [0.82, 0.81, 0.80], atol=0.01)
    np.testing.assert_allclose(paper.patchy / mass.patchy, [1.03, 1.06, 1.17], atol=0.01)
    np.testing.assert_allclose(mass.patchy_momentum / mass.patchy, [0.45, 0.58, 0.65], atol=0.01)

    table = np.genfromtxt(shared / "21cmfast/run_a_history.csv", delimiter=",", names=True)
    c, z, k = rescaled(mass.cosmology), table["z"], np.geomspace(1e-4, 100, 2000)
    linear = (c.growth_rate(z) * c.hubble(z) / (1 + z)) ** 2 * np.trapezoid(c.linear_power(k, z), k)
    np.testing.assert_allclose(2 * np.pi**2 * table["v_rms_3d_kms"] ** 2 / linear, 0.57, atol=0.01)


def test_the_default_bins_have_converged_on_a_21cmfast_run(shared):
    path, ell = shared / "21cmfast/run_a.h5", np.arange(2000, 6501, 250)
    default, fine = (
        jk.reconstruct(path, ell=ell, bins=bins, velocities=False).runs[0] for bins in (None, 100)
    )
    for limit in mode_sum.unbinned(path, default), fine.patchy:
        np.testing.assert_allclose(default.patchy, limit, rtol=0.02)


@pytest.mark.parametrize("side", [64, 128])
def test_cubes_of_a_known_spectrum_give_its_d_ell(side):
    """Each mode has just the power of a steep closed form, so only the binning is on trial."""
    box, ell = 256, np.array([2000, 3000, 4500, 5500.0])

    def power(k):
        return 60 / (1 + (k / 0.15) ** 2) ** 1.7

    k = np.sqrt(sum(n**2 for n in np.ix_(*[2 * np.pi * np.fft.fftfreq(side, box / side)] * 3)))
    noise = np.fft.fftn(np.random.default_rng(0).normal(size=k.shape))
    contrast = np.fft.ifftn(noise / abs(noise) * np.sqrt(power(k) / box**3)).real * side**3
    z = np.linspace(13, 5.5, 12)
    x_hii = 1 / (1 + np.exp(2 * (z - 8)))
    cubes = {"density": [1 + contrast - contrast.mean()] * 12, "box_mpc": box}
    run = jk.Run("known", z=z, x_hii=[np.broadcast_to(x, k.shape) for x in x_hii], **cubes)
    default, paper = (jk.reconstruct(run, ell=ell, bins=bins).runs[0] for bins in (None, 10))

    fine = np.geomspace(2 * np.pi / box, np.pi * side / box, 200)
    tables = {"k": fine, "k_range": fine[[0, -1]], "p_ee": np.tile(power(fine), (12, 1))}
    exact = Measurement(code="", parameters={}, z=z, x_hii=x_hii, x_hii_mass=x_hii, **tables)
    expected = projection.project(exact, projection.patchy_era(exact, "mass", 0.97), ell).patchy
    np.testing.assert_allclose(default.patchy, expected, rtol=0.015)
    assert (paper.patchy / expected).mean() > 1.04


@pytest.mark.parametrize("row", [3, 50, 100])
def test_a_run_with_few_snapshots_is_accurate_or_left_out(row):
    runs, ell, counts = jk.Catalogue.load("21cmfast"), np.array([2000, 3000, 6000.0]), []
    last = np.isfinite(runs.z[row]).sum() - 1
    expected = runs.patchy[row, np.isin(runs.ell, ell)]
    for count in range(3, 13):
        kept = np.linspace(0, last, count).round().astype(int)
        tables = {n: getattr(runs, n)[row, kept] for n in ("z", "x_hii", "x_hii_mass", "p_ee")}
        tables |= {"k": runs.k[row], "k_range": runs.k[row, [0, -1]]}
        run = Measurement(code="", parameters={}, **tables)
        try:
            era = projection.patchy_era(run, "mass", 0.97)
        except projection.LeftOut as reason:
            assert "too far apart" in str(reason)
            continue
        counts.append(count)
        np.testing.assert_allclose(projection.project(run, era, ell).patchy, expected, rtol=0.04)
    assert 5 < min(counts) <= 9 and 12 in counts


def test_a_run_that_recombines_ends_at_its_last_crossing():
    z = np.linspace(14, 4, 51)
    x_hii = 1 / (1 + np.exp(3 * (z - 10))) - 0.2 * np.exp(-(((z - 6.5) / 0.6) ** 2))
    cubes = np.broadcast_to(x_hii[:, None, None, None], (51, 16, 16, 16))
    (run,) = jk.reconstruct(arrays(run=toy(z=z), x_hii=cubes, velocity=None)).runs
    assert run.z_end == pytest.approx(6.5 - 0.6 * np.log(0.2 / 0.03) ** 0.5, abs=0.02)


def test_a_runs_own_cosmology_is_used():
    def found(**cosmology):
        return jk.reconstruct(arrays(cosmology={"y_he": 0.24} | cosmology), ell=ELL).runs[0]

    usual, denser, clumpier = found(sigma_8=0.8), found(omega_b=0.0542322), found(sigma_8=0.88)
    assert denser.tau / usual.tau == pytest.approx(1.1, rel=1e-4)
    np.testing.assert_allclose(clumpier.patchy / usual.patchy, 1.21, rtol=0.01)


def test_neutral_first_snapshots_change_little():
    x_hii = toy().x_hii.copy()
    x_hii[0] = 0
    neutral, usual = (jk.reconstruct(run).runs[0] for run in (arrays(x_hii=x_hii), arrays()))
    np.testing.assert_allclose(neutral.patchy, usual.patchy, rtol=1e-3)


def test_runs_of_any_length_share_a_compilation(compilations):
    jk.reconstruct(arrays())
    compilations.clear()
    jk.reconstruct(arrays(run=toy(z=np.linspace(14, 5.8, 21)), cosmology={"h": 0.7}), ell=ELL)
    assert not compilations


def test_at_most_two_snapshots_are_in_memory(monkeypatch):
    alive, counts, read = weakref.WeakValueDictionary(), [], fields.Field.read

    def counted(field, dtype):
        cube = read(field, dtype)
        alive[field.origin] = cube.base
        counts.append(len(alive))
        return cube

    monkeypatch.setattr(fields.Field, "read", counted)
    jk.reconstruct(arrays(run=toy(z=np.linspace(14, 5.8, 30)), velocity=None))
    # JAX lets go of a NumPy buffer a moment after its own array.
    assert len(counts) == 60 and 2 <= max(counts) <= 6


def test_runs_that_miss_either_end_are_listed_with_the_reason(tmp_path):
    suite = [
        arrays(id, toy(z_mid=z), parameters={"z": z})
        for id, z in (("a", 8), ("late", 6), ("early", 14))
    ]
    result = jk.reconstruct(suite, out=tmp_path / "suite.h5")
    catalogue = jk.Catalogue.load(tmp_path / "suite.h5")
    assert catalogue.ids == ("a",) and catalogue.parameters["z"].tolist() == [8]
    assert "never reaches the cut at x_HII = 0.97" in catalogue.left_out["late"]
    assert "misses the start" in catalogue.left_out["early"]
    assert "Left out late: it never reaches" in repr(result)
    assert result.runs[1].p_ee.shape == (8, result.runs[1].k.size) and result.runs[1].tau is None
    np.testing.assert_equal(catalogue.p_ee[0], result.runs[0].p_ee)


def test_multipoles_stay_within_the_box_and_the_resolution():
    (run,) = jk.reconstruct(arrays()).runs
    low, high = 2 * np.pi / BOX * np.array([1, 8]) * jk.planck18().comoving_distance(run.z_end)
    assert low < run.ell[0] < run.ell[-1] < high
    for ell in 0.99 * low, 1.01 * high:
        with pytest.raises(jk.InputError, match="outside what the box and resolution of run cover"):
            jk.reconstruct(arrays(), ell=[3000, ell])
    assert jk.reconstruct(arrays(box_mpc=400)).catalogue.ell.size == 8
    many = jk.reconstruct(arrays(), ell=np.arange(2000, 7000, 50)).catalogue
    np.testing.assert_allclose(many.patchy[0, 80], run.patchy[run.ell == 6000][0], rtol=1e-6)


def test_a_job_resumes_and_redoes_only_what_changed(folder, tmp_path, measured):
    out = tmp_path / "suite.h5"
    first = jk.reconstruct(folder, out=out).catalogue
    measured.clear()
    np.testing.assert_equal(jk.reconstruct(folder, out=out).catalogue.patchy, first.patchy)
    jk.reconstruct(folder, out=out, weighting="volume", ell=ELL)
    assert not measured

    runs.write_stacked(folder / "run_2.h5", toy(9), {"zeta": 22})
    assert (jk.reconstruct(folder, out=out).catalogue.tau != first.tau).tolist() == [0, 0, 1, 0]
    assert measured == ["run_2"]
    for record in (tmp_path / "suite.h5.measured").iterdir():
        os.truncate(record, 100)
    assert len(jk.reconstruct(folder, out=out).catalogue) == 4 and len(measured) == 5
    assert jk.reconstruct(folder, out=out, bins=5).catalogue.k.shape == (4, 5)


def test_a_resumed_suite_never_mixes_binnings(folder, tmp_path):
    out = tmp_path / "suite.h5"
    jk.reconstruct(sorted(folder.iterdir())[:2], out=out, bins=10)
    resumed, whole = jk.reconstruct(folder, out=out).catalogue, jk.reconstruct(folder).catalogue
    assert whole.k.shape[1] > 10
    np.testing.assert_equal([resumed.k, resumed.patchy], [whole.k, whole.patchy])


@pytest.mark.parametrize(
    "shortage", [MemoryError(), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")]
)
def test_a_run_that_does_not_fit_in_memory_costs_that_run_alone(folder, monkeypatch, shortage):
    def measure(run, measure=suite.measure, **options):
        if run.id == "run_1":
            raise shortage
        return measure(run, **options)

    monkeypatch.setattr(suite, "measure", measure)
    result = jk.reconstruct(folder)
    assert len(result.catalogue) == 3 and "too little memory" in result.damaged["run_1"]


def test_a_killed_job_loses_no_finished_run(folder, tmp_path, measured):
    # The job stalls at its last run, as if that were on a slow disk.
    script = """
import sys, time, jaxksz
from jaxksz.simulations import suite
measure = suite.measure
suite.measure = lambda run, **o: time.sleep(600) if run.id == "run_3" else measure(run, **o)
jaxksz.reconstruct(sys.argv[1], out=sys.argv[2])
"""
    out = tmp_path / "suite.h5"
    with subprocess.Popen([sys.executable, "-c", script, folder, out]) as job:
        while job.poll() is None and len(list(tmp_path.glob("*.measured/[!.]*"))) < 3:
            time.sleep(0.05)
        job.send_signal(signal.SIGKILL)
    resumed = jk.reconstruct(folder, out=out).catalogue
    assert measured == ["run_3"]
    np.testing.assert_equal(resumed.patchy, jk.reconstruct(folder).catalogue.patchy)


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same(folder, tmp_path, measured, capsys, monkeypatch):
    from distributed import Client

    (folder / "run_9.h5").write_text("damaged")
    runs.write_loreli(folder / "simu10000", toy())
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with Client(**options, local_directory=str(tmp_path / "dask")) as client:
        client.write_scheduler_file(tmp_path / "scheduler.json")
        monkeypatch.chdir(tmp_path)
        status = main(
            ["reconstruct", "suite", "--out", "there.h5", "--dask", "scheduler.json", "--json"]
        )
    there = capsys.readouterr()
    assert not measured and status == 4 and "run_9.h5 is damaged" in there.err
    assert main(["reconstruct", "suite", "--out", "here.h5", "--json"]) == 4
    assert there.out == capsys.readouterr().out and len(json.loads(there.out)) == 5


def test_a_damaged_run_is_skipped_and_costs_no_catalogue_or_input(folder, tmp_path, capsys):
    out = tmp_path / "suite.h5"
    command = ["reconstruct", str(folder), "--out", str(out), "--json"]
    assert main(command) == 0 and "4/4" in capsys.readouterr().err
    whole = out.read_bytes()
    os.truncate(folder / "run_1.h5", 5000)
    inputs = {path: path.read_bytes() for path in folder.iterdir()}

    for _ in range(2):
        assert main(command) == 4
        printed = capsys.readouterr()
        assert [run["id"] for run in json.loads(printed.out)] == ["run_0", "run_2", "run_3"]
        assert "skipped run_1" in printed.err and "run_1.h5 is damaged" in printed.err
    assert [path.read_bytes() for path in tmp_path.glob("suite.previous*.h5")] == [whole]

    partial, late = out.read_bytes(), runs.write_stacked(tmp_path / "late.h5", toy(z_mid=6))
    for arguments, cause in [
        ([folder / "run_1.h5", "--out", out], "run_1.h5 is damaged"),
        ([late, "--out", out], "every run was left out"),
        ([folder, "--out", out, "--ell", "19000"], "ell = 19000 is outside"),
        ([folder, "--out", out, "--parameters", "xi"], "unknown parameter 'xi'"),
        ([folder, "--out", out, "--dask", "absent.json"], "neither a scheduler's file"),
        ([folder, "--out", folder / "run_0.h5"], "is not a catalogue"),
    ]:
        assert main(["reconstruct", "--quiet", *map(str, arguments)]) == 2
        assert cause in capsys.readouterr().err.splitlines()[-1]
    assert out.read_bytes() == partial
    assert inputs == {path: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.slow
@pytest.mark.long
def test_from_cubes_to_constraints_with_no_code(tmp_path, monkeypatch, capsys):
    """Two parameters with awkward names set the midpoint, and the latest runs never finish."""
    monkeypatch.chdir(tmp_path)
    names = "log10 M_{min}", "f-esc $"
    for seed, point in enumerate(np.random.default_rng(0).random((70, 2)).tolist()):
        run = toy(seed, z_mid=6.8 + 1.2 * sum(point), sharpness=1.5 + point[0])
        runs.write_stacked(tmp_path / f"suite/{seed}.h5", run, dict(zip(names, point, strict=True)))

    def command(*words, status=0):
        assert main([*words, "--json"]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    listed = command("reconstruct", "suite", "--out", "suite.h5", "--name", "my toys")
    assert {"id", "z", "x_hii", "k", "p_ee", "ell", "patchy", "tau"} <= set(listed[0])
    kept = [run for run in listed if run["left_out"] is None]
    errors = command("train", "suite.h5", "--out", "mine.h5", "--figures", "figures")
    assert 45 < errors["runs"] == len(kept) < 67 and errors["tau"] < 1e-3
    assert len(list(tmp_path.glob("figures/*.png"))) == 7

    corner = ",".join(f"{name}=0.06" for name in names)
    assert "holds no run" in command("predict", "--emulator", "mine.h5", "--at", corner, status=2)
    (fit,) = command("forecast", "--emulator", "mine.h5", "--survey", "stage4", "--out", "out")
    assert (
        fit["converged"] and set(names) < set(fit["parameters"]) and "my toys" in fit["catalogue"]
    )

    jk.Posterior.load("out/posterior_realistic_stage4.h5").data.write("bands.csv")
    fit = command("fit", "bands.csv", "--emulator", "mine.h5", "--fix", "f-esc $=0.6")
    assert fit["fixed"] == {"f-esc $": pytest.approx(0.6)} and fit["describes_data"]
    assert command("sbc", "--emulator", "mine.h5", "--fits", "200")["passed"]
