import json
import subprocess
import sys

import numpy as np
import pytest

import jaxksz as jk
from jaxksz._core.io.files import DATA
from jaxksz.cli.main import main
from jaxksz.inference import fitting
from jaxksz.samplers import diagnostics
from tests.support import ELL, FIDUCIAL, toy_catalogue

SPECTRUM = "spectrum --z-mid 7 --z-end 5.5 --log10-alpha0 3.7 --kappa 0.1"
PREDICT = "predict --f-x 10 --r-hs 0 --log10-tau-sf 1.28 --log10-m-min 8.53 --f-esc 0.275"
PARAMETERS = {"log10_tau_sf", "log10_m_min", "f_esc", "a_hksz", "tau", "z_mid"}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert main(command.split()) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in command and status != 2 else printed

    return run


@pytest.mark.slow
def test_the_forecast_from_a_new_process():
    done = subprocess.run(
        [sys.executable, "-m", "jaxksz", "forecast", "--json"], capture_output=True, check=True
    )
    fits = json.loads(done.stdout)
    assert [(fit["setup"], fit["survey"]) for fit in fits] == [
        (setup, survey) for setup in ("paper", "realistic") for survey in ("so-lat", "stage4")
    ]
    for fit in fits:
        assert set(fit["parameters"]) == PARAMETERS | (
            {"a_bias"} if fit["setup"] == "paper" else set()
        )
        assert fit["ess_min"] >= 2000 and fit["r_hat_max"] < 1.01 and fit["divergences"] == 0
        assert "not LoReLi II" in fit["catalogue"] and "run 12958" in fit["data"]
        assert max(abs(fit["parameters"][name]["bias"]) for name in ("f_esc", "tau")) < 2.5


def test_forecast_prints_table_3_and_writes_its_results(run, tmp_path):
    text = run("forecast --setup paper --survey stage4 --out a/b").out
    assert "Table 3" in text and "0.0018" in text
    written = {path.name for path in (tmp_path / "a/b").iterdir()}
    assert written == {"posterior_paper_stage4.h5", "corner_paper.png", "error_budget_paper.png"}
    assert jk.Posterior.load("a/b/posterior_paper_stage4.h5").converged


def test_forecast_at_a_point_uses_the_emulator(run):
    (fit,) = run("forecast --setup realistic --survey stage4 --at f_esc=0.1,f_x=1,a_hksz=2 --json")
    assert fit["parameters"]["f_esc"]["truth"] == 0.1 and fit["fixed"]["f_x"] == 1
    assert fit["parameters"]["a_hksz"]["mean"] == pytest.approx(2, abs=0.1)
    assert "emulator" in fit["data"]


def test_spectrum(run):
    result = run(f"{SPECTRUM} --ell 1500,3000 --json")
    assert result["ell"] == [1500, 3000]
    expected = [1.03125, 1.08378, 2.36139, 3.3084, 0.0531002]
    assert [*result["patchy"], *result["late"], result["tau"]] == pytest.approx(expected, rel=3e-3)
    assert "1.08" in run(SPECTRUM).out


def test_predict(run):
    result, expected = run(f"{PREDICT} --json"), jk.Emulator.load()(FIDUCIAL, ELL)
    np.testing.assert_allclose(result["patchy"], expected.patchy, rtol=1e-6)
    assert (result["tau"], result["z_mid"]) == (expected.tau, expected.z_mid)
    assert "not LoReLi II" in run(PREDICT).out


@pytest.mark.slow
def test_train_then_predict_and_fit(run, tmp_path):
    toy_catalogue(name="toy $\\x \x1b[31m").save("suite.h5")
    assert run("train suite.h5 --out toy.h5 --epochs 300 --json")["patchy"] < 0.01
    assert "would overwrite a catalogue" in run("train suite.h5 --out suite.h5", 2).err
    assert "\x1b" not in run("predict --emulator toy.h5 --at height=1,tilt=-0.5").out
    jk.mock(
        {"height": 1, "tilt": -0.5}, emulator=jk.Emulator.load("toy.h5"), setup="optimistic"
    ).write("bands.csv")
    fit = run(
        "fit bands.csv --emulator toy.h5 --fix a_hksz=2.9 --setup optimistic --out result --json"
    )
    assert fit["parameters"]["tilt"]["mean"] == pytest.approx(-0.5, abs=0.02)
    assert (tmp_path / "result/corner.png").stat().st_size > 10_000


@pytest.mark.slow
def test_sbc_reports_coverage_and_resumes_from_its_folder(run, tmp_path, monkeypatch):
    found = run("sbc --fits 32 --survey so-lat --out check --json")
    assert PARAMETERS < set(found["coverage_68"]) == set(found["coverage_95"])
    assert found["unconverged"] == 0 and found["passed"] and "stand-in" in found["catalogue"]
    assert found["coverage_68"] == jk.Calibration.load("check/calibration.h5").coverage_68
    assert (tmp_path / "check/ranks.png").stat().st_size > 10_000
    assert "another survey" in run("sbc --fits 32 --out check", 2).err
    monkeypatch.setattr(diagnostics, "MIN_ESS", 10**9)
    assert "16 unconverged" in run("sbc --fits 16 --survey so-lat --out check", 3).out


def test_an_unconverged_fit_has_its_own_exit_status(run, monkeypatch):
    monkeypatch.setattr(diagnostics, "MIN_ESS", 10**9)
    monkeypatch.setattr(
        jk, "fit", lambda *args, **options: fitting.fit(*args, **options, max_draws=100)
    )
    jk.mock(FIDUCIAL).write("bands.csv")
    assert run("fit bands.csv --json", 3)["converged"] is False
    assert "NOT CONVERGED" in run("fit bands.csv", 3).err


@pytest.mark.parametrize(
    "command, content, cause",
    [
        ("fit input", b"", "empty"),
        ("fit input", b"3000 nan 0.1", "NaN"),
        ("fit input", b"3000 3.4 -0.1", "sigma must be positive"),
        ("fit input", b"30000 3.4 0.1", "outside the model's range"),
        ("fit input --covariance input", b"2000 3000\n3000 1", "not positive definite"),
        ("fit input --ell-min 4000", b"3000 3.4 0.1", "no band has its ell from 4000"),
        ("fit missing", b"", "no such file"),
        ("fit input --out input", b"3000 3.4 0.1", "exists"),
        (
            f"{PREDICT} --emulator input",
            (DATA / "stand_in_emulator.h5").read_bytes()[:9000],
            "damaged",
        ),
        (f"{PREDICT} --at f_x=1", b"", "f_x is given twice"),
        ("predict --f-x 1", b"", "expected the parameters"),
        (SPECTRUM.replace("5.5", "8"), b"", "z_end = 8 must be below z_mid = 7"),
        (f"{SPECTRUM} --ell 3000,abc", b"", "'abc' is not a number"),
        ("forecast --at f_esc", b"", "NAME=VALUE"),
        ("forecast --survey planck", b"", "invalid choice"),
        ("sbc --fits 0", b"", "from 1 to 1,000,000"),
        ("sbc --fits 1000001", b"", "from 1 to 1,000,000"),
        ("sbc --fits 2.5", b"", "invalid int"),
        ("sbc --ell 3000,30000", b"", "outside the emulator's range"),
        ("train input --out e.h5", b"text", "not a jaxksz catalogue"),
        ("", b"", "required"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(run, tmp_path, command, content, cause):
    (tmp_path / "input").write_bytes(content)
    printed = run(command, 2)
    assert cause in printed.err and printed.err.count("\n") == 1 and not printed.out
