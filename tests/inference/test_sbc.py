import os
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from scipy.stats import kstest

import jaxksz as jk
from jaxksz.inference import fitting, model, sbc
from tests.references.posterior import late_covariance
from tests.support import ELL

KEY = jax.random.key(0)


def run(fits, **options):
    return jk.sbc(fits=fits, **{"key": KEY, "progress": False} | options)


def assert_same(first, second):
    for field in ("truth", "ranks", "mean", "sigma", "diagnostics", "heading"):
        np.testing.assert_equal(getattr(first, field), getattr(second, field))


@pytest.fixture(scope="module")
def thousand():
    return run(1000)


def first(report, fits):
    return jk.Calibration.joined([report], fits=fits)


@pytest.mark.slow
def test_the_default_is_calibrated(thousand):
    assert list(thousand.ranks) == [
        *("log10_tau_sf", "log10_m_min", "f_esc", "a_hksz"),
        *("tau", "z_mid", "duration", "log_likelihood"),
    ]
    assert thousand.passed and thousand.unconverged <= 5 and len(thousand) == 1000
    assert thousand.diagnostics.ess_min[thousand.converged].min() >= 400
    for name in thousand.ranks:
        assert thousand.coverage_68[name] == pytest.approx(0.68, abs=0.045)
        assert thousand.coverage_95[name] == pytest.approx(0.95, abs=0.025)
    # Returning the prior would cover too.
    assert thousand.sigma["a_hksz"].mean() < 0.1 * thousand.truth["a_hksz"].std()


@pytest.mark.slow
@pytest.mark.long
def test_so_is_another_set_up_survey_and_prior(float64):
    report = run(
        160,
        setup="paper",
        survey=jk.Survey(0.3, 1.2, 3.0),
        template="shaw",
        free=["f_x"],
        fixed={"r_hs": 0.5},
        bounds={"log10_tau_sf": (1.2, 1.7), "a_hksz": (2.8, 3)},
    )
    assert report.passed and {"a_bias", "f_x"} <= set(report.ranks)
    assert report.truth["log10_tau_sf"].min() >= 1.2


@pytest.mark.slow
def test_and_another_emulator(toy_training):
    report = run(96, emulator=toy_training.emulator, survey="so-lat", fixed={"a_hksz": 3})
    assert not report.flagged and list(report.ranks)[:3] == ["height", "tilt", "tau"]
    assert "toy suite" in repr(report)


def test_prior_mocks_have_the_prior_and_the_covariance_that_fits_assume():
    mocks, emulator = jk.prior_mocks(3000, key=KEY), jk.Emulator.load()
    truth = mocks.truth
    across = (truth["log10_tau_sf"] + 0.383 * truth["log10_m_min"] - 4.54) / 0.55
    exact = emulator({name: truth[name] for name in emulator.domain.names}, ELL)
    patchy = np.asarray(exact.patchy)
    residual = mocks.d_ell - patchy - np.outer(truth["a_hksz"], jk.late_template(ELL))
    model = patchy[:, None] * patchy[..., None] * emulator.fractional_covariance(ELL)
    white = np.linalg.solve(
        np.linalg.cholesky(mocks.covariance + model + late_covariance(ELL)), residual[..., None]
    )
    tau = np.log(truth["tau"] / exact.tau) / emulator.error.derived[0, 0] ** 0.5
    assert min(kstest(x, "norm").pvalue for x in (white.ravel(), tau)) > 1e-3
    assert min(kstest(x, "uniform").pvalue for x in (across, truth["a_hksz"] / 10)) > 1e-3


def check_of(mocks, d_ell, sigma):
    stack = jk.Bandpowers(mocks.ell, d_ell, sigma, truth=mocks.truth)
    return jk.fit_many(stack, key=KEY, setup="optimistic").calibration()


@pytest.mark.filterwarnings("ignore::jaxksz.errors.FitWarning")
@pytest.mark.slow
def test_halved_error_bars_are_flagged():
    mocks = jk.prior_mocks(300, key=KEY, setup="optimistic")
    report = check_of(mocks, mocks.d_ell, mocks.sigma / 2)
    assert {"tau", "log_likelihood"} <= set(report.flagged)
    assert report.coverage_68["tau"] < 0.6 and not report.passed and "FAILED" in repr(report)


@pytest.mark.slow
def test_a_shifted_model_is_flagged():
    mocks = jk.prior_mocks(300, key=KEY, setup="optimistic")
    patchy = mocks.d_ell - np.outer(mocks.truth["a_hksz"], jk.late_template(ELL))
    report = check_of(mocks, mocks.d_ell + 0.05 * patchy, mocks.sigma)
    assert "tau" in report.flagged and report.ranks["tau"].mean() < 90


@pytest.mark.slow
def test_a_sampler_that_returns_the_prior_is_flagged_by_the_log_likelihood(monkeypatch):
    honest = model.solve_quickly
    monkeypatch.setattr(model, "solve_quickly", lambda a: honest(a)._replace(log_marginal=0.0))
    with pytest.warns(jk.FitWarning, match="MISCALIBRATED"):
        report = run(
            100, ell=ELL[:-1], setup="optimistic"
        )  # bands of its own, so that it is compiled afresh
    assert report.flagged == ["log_likelihood"] and not report.unconverged


def test_unconverged_fits_are_counted_and_kept():
    with pytest.warns(jk.FitWarning, match="NOT CONVERGED"):
        report = run(32, max_draws=100)
    assert report.unconverged > 16 and len(report.ranks["tau"]) == 32 and not report.passed
    assert f"{report.unconverged} unconverged" in repr(report)


@pytest.mark.parametrize("chunk", [7, 33])
@pytest.mark.slow
def test_the_chunk_size_changes_nothing(thousand, chunk):
    assert_same(run(40, chunk=chunk), first(thousand, 40))


@pytest.mark.slow
def test_nor_does_it_across_pages_of_mocks_in_float64(float64):
    options = {"ell": np.linspace(1500, 9500, 400), "fixed": {"log10_m_min": 9}}
    assert_same(run(15, chunk=6, **options), run(15, **options))


@pytest.mark.slow
def test_sbc_is_fit_many_on_prior_mocks(thousand):
    by_hand = jk.fit_many(jk.prior_mocks(20, key=KEY), key=KEY).calibration()
    assert_same(by_hand, first(thousand, 20))


@pytest.mark.slow
def test_several_devices_share_the_work_and_change_nothing(thousand, tmp_path):
    script = """
import sys, jax, jaxksz as jk
from jaxksz._core.batches import Batching
compiled, used = Batching.compiled, set()
def watched(batching, step):
    def call(*arguments):
        result = compiled(batching, step)(*arguments)
        shards = jax.tree.leaves(result)[-1].addressable_shards
        used.update((part.device, len(part.data)) for part in shards)
        return result
    return call
Batching.compiled = watched
jk.sbc(fits=70, key=jax.random.key(0), path=sys.argv[1])
assert used == {(device, 16) for device in jax.devices()} and len(used) == 3
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "c.h5"], env=environment, check=True)
    assert_same(jk.Calibration.load(tmp_path / "c.h5"), first(thousand, 70))


@pytest.mark.slow
def test_a_killed_run_resumes_without_redoing_its_fits(thousand, tmp_path, monkeypatch):
    path, command = tmp_path / "calibration.h5", [sys.executable, "-m", "jaxksz", "sbc"]
    with subprocess.Popen([*command, "--chunk", "16", "--out", tmp_path]) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    done, sample, sampled = len(jk.Calibration.load(path)), fitting.sample, []
    monkeypatch.setattr(fitting, "sample", lambda *a, **k: sampled.extend(a[2]) or sample(*a, **k))
    assert_same(run(done + 20, path=path), first(thousand, done + 20))
    assert len(run(5, path=path)) == 5
    assert len(sampled) == 20 and len(jk.Calibration.load(path)) == done + 20


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"key": jax.random.key(1)}, "another key"),
        ({"survey": jk.Survey(0.6, 0.42, 0.8, name="stage4")}, "another survey"),
        ({"bounds": {"f_esc": (0.1, 0.5)}}, "another prior"),
        ({"setup": "paper"}, "another set-up"),
    ],
)
@pytest.mark.slow
def test_another_runs_file_is_left_alone(thousand, tmp_path, change, cause):
    thousand.save(tmp_path / "c.h5")
    before = (tmp_path / "c.h5").read_bytes()
    with pytest.raises(jk.InputError, match=cause):
        run(1001, path=tmp_path / "c.h5", **change)
    assert (tmp_path / "c.h5").read_bytes() == before
    assert repr(jk.Calibration.load(tmp_path / "c.h5")) == repr(thousand)


def test_a_function_that_has_changed_anywhere_is_not_resumed(tmp_path):
    def model(corner):
        def function(p, ell):
            return jax.jit(lambda a: a + (a > 9.999) * corner)(p["a"]) + 0 * ell

        return jk.Model(function, {"a": (0, 10)}, error={"total": 0.05})

    options = {"path": tmp_path / "c.h5", "ell": [3000, 4000], "survey": "so-lat"}
    run(2, model=model(np.array([1.0])), **options)
    assert len(run(2, model=model(np.array([1.0])), **options)) == 2
    with pytest.raises(jk.InputError, match="another model, likelihood"):
        run(4, model=model(np.array([2.0])), **options)


def test_so_is_a_file_of_any_other_kind(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(jk.InputError, match="not a jaxksz calibration"):
        run(10, path=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_progress_reaches_the_end(capsys, monkeypatch):
    counts = []
    monkeypatch.setattr(sbc.tqdm, "update", lambda _, count: counts.append(count))
    run(50, progress=True)
    assert sum(counts) == 50 and len(counts) > 3 and "/50" in capsys.readouterr().err


@pytest.mark.parametrize("fits", [0, -3, 1_000_001, True])
def test_bad_counts_are_refused_before_any_work(fits, compilations):
    with pytest.raises(jk.InputError, match="fits must be a whole number from 1 to 1,000,000"):
        run(fits)
    assert not compilations
