from typing import ClassVar

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.stats import multivariate_normal, norm

import jaxksz as jk
from tests.references.posterior import model_covariance
from tests.support import ELL, INTERIOR, PARAMETRIC

cobaya = pytest.importorskip("cobaya")

YAML = """
theory:
  jaxksz.interop.cobaya.KSZ: {{model: joint}}
likelihood:
  jaxksz.interop.cobaya.KSZLikelihood: {{file: {file}, measurements: [planck-tau]}}
params:
  z_mid: {{prior: {{min: 5, max: 10}}, ref: 7, proposal: 0.1}}
  z_end: 5.5
  log10_alpha0: 3.7
  kappa: 0.1
  H0: {{prior: {{dist: norm, loc: 67.36, scale: 0.54}}}}
  As: 2.2e-9
  tau:
  d_3000:
sampler:
  mcmc: {{max_samples: 400, seed: 1, learn_proposal: false, Rminus1_stop: 0}}
"""


@pytest.mark.slow
def test_a_yaml_file_runs_and_compiles_once(tmp_path, compilations, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = jk.Bandpowers([2000, 3000, 5000], [3.9, 4.1, 4.4], [0.5, 0.3, 0.4])
    data.write(tmp_path / "bands.csv")
    (tmp_path / "run.yaml").write_text(YAML.format(file=tmp_path / "bands.csv"))
    jk.Cosmology(H0=68).hubble(0)  # Diffrax compiles two small things on its first use
    compilations.clear()
    _, sampler = cobaya.run(str(tmp_path / "run.yaml"))
    chain, model = sampler.products()["sample"], sampler.model
    assert len(chain) == 400 and len(compilations) == 2  # the theory, and the likelihood

    history, cosmology = jk.PowerLawHistory(7.3, 5.5), jk.Cosmology(H0=68, A_s=2.2e-9)
    spectrum = jk.ksz_spectrum(data.ell, history, jk.GorceElectrons(3.7, 0.1), cosmology=cosmology)
    total, tau = spectrum.total, jk.optical_depth(history, cosmology=cosmology)
    joint = jk.parametric_model(joint=True)
    bands = multivariate_normal(
        total, data.covariance + model_covariance(joint, spectrum.patchy, data.ell)
    )
    sigma = np.hypot(0.0073, tau * joint.error.derived[0, 0] ** 0.5)
    expected = bands.logpdf(data.d_ell) + norm(tau, sigma).logpdf(0.0544)
    found, derived = model.loglike({"z_mid": 7.3, "H0": 68})
    assert found == pytest.approx(expected, abs=0.02)
    np.testing.assert_allclose(derived, [tau, total[1]], rtol=3e-4)
    assert model.loglike({"z_mid": 5.2, "H0": 68})[0] == -np.inf
    assert "cuts your prior" in caplog.text


def info(likelihood, theory, **params):
    return {
        "theory": {"jaxksz.interop.cobaya.KSZ": theory},
        "likelihood": {"jaxksz.interop.cobaya.KSZLikelihood": likelihood},
        "params": params,
    }


def test_an_emulators_error_is_in_the_likelihood(tmp_path):
    emulator, data = jk.Emulator.load(), jk.mock(INTERIOR)
    emulator.save(tmp_path / "emulator.h5")
    data.write(tmp_path / "bands.csv")
    likelihood = {"file": str(tmp_path / "bands.csv"), "measurements": "planck-tau"}
    theory = {"emulator": str(tmp_path / "emulator.h5"), "sky": False}
    point = INTERIOR | {"f_esc": 0.25}
    found = cobaya.get_model(info(likelihood, theory, **point, a_hksz=2.88)).loglike({})[0]

    prediction = emulator(point, ELL)
    patchy, tau = np.asarray(prediction.patchy, float), float(prediction.tau)
    covariance = data.covariance + model_covariance(emulator, patchy, ELL)
    bands = multivariate_normal(patchy + 2.88 * jk.late_template(ELL), covariance)
    sigma = np.hypot(0.0073, tau * emulator.error.derived[0, 0] ** 0.5)
    assert found == pytest.approx(
        bands.logpdf(data.d_ell) + norm(tau, sigma).logpdf(0.0544), abs=0.1
    )


@pytest.mark.slow
def test_a_users_likelihood_and_term_are_those_of_fit(tmp_path):
    class Midpoint(jk.AbstractLikelihood):
        nuisances: ClassVar = {"offset": dist.Normal(0, 0.1)}

        def distribution(self, prediction, parameters):
            return dist.Normal(prediction.history.redshift_at(0.5) + parameters["offset"], 0.3)

    data = jk.mock(PARAMETRIC, model="joint", survey="so-lat")
    data.write(tmp_path / "bands.csv")
    term = jk.SpectralTerm("a_poisson", lambda ell: (ell / 3000) ** 2, dist.Normal(0.01, 0.02))
    own = {"file": str(tmp_path / "bands.csv"), "likelihoods": [Midpoint(7.5)], "terms": [term]}
    found = cobaya.get_model(info(own, {}, **PARAMETRIC, offset=0.2)).loglike({})[0]
    shape = (ELL / 3000) ** 2
    joint = jk.parametric_model(joint=True)
    errors = data.covariance + model_covariance(joint, joint(PARAMETRIC, ELL).patchy, ELL)
    bands = multivariate_normal(0.01 * shape, errors + 0.02**2 * np.outer(shape, shape))
    assert found == pytest.approx(bands.logpdf(0 * ELL) + norm(7.2, 0.3).logpdf(7.5), abs=0.01)


@pytest.mark.slow
def test_a_parameter_that_another_theory_computes_is_never_silently_held():
    class Boltzmann(cobaya.Theory):
        def get_requirements(self):
            return ["theta"]

        def get_can_provide_params(self):
            return ["H0"]

        def calculate(self, state, want_derived=True, **_):
            state["derived"] = {"H0": 72.0}

    def model(**theory):
        own = info({"measurements": "spt"}, theory, **PARAMETRIC, theta=1.0, d_3000=None)
        own["theory"]["boltzmann"] = Boltzmann
        return cobaya.get_model(own)

    with pytest.raises(cobaya.LoggedError, match=r"requires: \[H0\]"):
        model()
    expected = jk.parametric_model(joint=True)(PARAMETRIC | {"H0": 72}, 3000)
    found = model(requires=["H0"]).loglike({})[1]
    np.testing.assert_allclose(found, expected.patchy + expected.late, rtol=3e-4)


COSMOLOGY = {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12, "As": 2.1e-9, "ns": 0.9649}


def with_camb(camb=None, theory=None, cmb=True, **params):
    own = info({"measurements": "spt"}, theory or {}, **PARAMETRIC | COSMOLOGY | params)
    own["theory"]["camb"] = {"path": "global"} | (camb or {})
    own["params"] = {name: value for name, value in own["params"].items() if value != "absent"}
    requires = {"CAMBdata": None} if cmb else {"Hubble": {"z": [0.5]}}
    own["likelihood"]["other"] = {"external": lambda _self: 0.0, "requires": requires}
    return cobaya.get_model(own)


def test_camb_takes_its_tau_from_the_history():
    model = with_camb({"requires": ["tau"]}, z_mid={"prior": {"min": 6, "max": 9}}, tau=None)
    for z_mid in 7, 8.5:
        (tau,) = model.loglike({"z_mid": z_mid})[1]
        assert tau == pytest.approx(float(jk.optical_depth(jk.PowerLawHistory(z_mid, 5.5))), 1e-4)
        assert model.provider.get_CAMBdata().Params.Reion.optical_depth == pytest.approx(tau)


@pytest.mark.parametrize(
    "options",
    [{"tau": 0.09}, {"tau": None}, {}, {"zrei": 9.0}, {"camb": {"extra_args": {"tau": 0.09}}}],
)
def test_two_taus_are_refused_with_the_recipe(options):
    with pytest.raises(cobaya.LoggedError, match=r"camb: \{requires: \[tau\]\}"):
        with_camb(**options)


def test_camb_can_give_h0_where_it_needs_no_tau():
    options = {"H0": "absent", "cosmomc_theta": 0.0105, "tau": None, "cmb": False}
    model = with_camb(theory={"requires": ["H0"]}, **options)
    assert np.isfinite(model.loglike({})[0]) and model.provider.get_ksz_parameters()["H0"] > 69


@pytest.mark.parametrize(
    "name, value",
    [("mnu", 0.3), ("w", -0.8), ("nnu", 4.0), ("omk", 0.05), ("YHe", 0.3), ("nrun", 0.05)],
)
def test_a_cosmology_that_the_model_cannot_follow_is_refused(name, value):
    linked = {"requires": ["tau"]}
    sampled = {"prior": {"min": -1, "max": 5}}
    for camb, params in (
        ({}, {name: value}),
        ({}, {name: sampled}),
        ({"extra_args": {name: value}}, {}),
    ):
        with pytest.raises(cobaya.LoggedError, match=rf"ignore: \[{name}\]"):
            with_camb(linked | camb, **params)
    assert with_camb(linked, {"ignore": [name]}, **{name: value}).input_params


def test_standard_values_and_those_in_extra_args_are_followed():
    camb = {"requires": ["tau"], "extra_args": {"ns": 0.99, "nnu": 3.044}}
    model = with_camb(camb, ns="absent", mnu=0.06, omk=0.0, w=-1.0)
    model.loglike({})
    assert model.provider.get_ksz_parameters()["n_s"] == 0.99


def test_an_emulator_refuses_a_cosmology_that_moves():
    point = dict.fromkeys(PARAMETRIC, "absent") | {
        "a_hksz": 2.9,
        **jk.Emulator.load("21cmfast").domain.centre(),
    }
    linked, theory = {"requires": ["tau"]}, {"emulator": "21cmfast"}
    assert np.isfinite(with_camb(linked, theory, **point).loglike({})[0])
    with pytest.raises(cobaya.LoggedError, match=r"ignore: \[H0\]"):
        with_camb(linked, theory, **point, H0={"prior": {"min": 60, "max": 75}})


@pytest.mark.slow
def test_classs_names_are_followed_and_reach_class_too():
    class Classy(cobaya.Theory):
        """Like Cobaya's own, it takes whichever parameters no other theory has claimed."""

        extra_args: dict | None = None

        def get_allow_agnostic(self):
            return True

        def calculate(self, state, want_derived=True, **given):
            state["Cl"] = given

        def get_Cl(self):
            return self.current_state["Cl"]

    cosmology = {"h": 0.7, "omega_b": 0.024, "omega_cdm": 0.13, "A_s": 2.2e-9, "n_s": 0.97}

    def model(*requires):
        own = info({"measurements": "spt"}, {}, **PARAMETRIC, **cosmology, d_3000=None)
        own["theory"]["classy"] = {"external": Classy, "requires": list(requires)}
        own["likelihood"]["other"] = {"external": lambda _self: 0.0, "requires": {"Cl": None}}
        own["params"]["m_ncdm"] = 0.06
        return cobaya.get_model(own)

    with pytest.raises(cobaya.LoggedError, match="tau_reio, h, omega_b, omega_cdm, A_s, n_s"):
        model("tau_reio")
    linked = model("tau_reio", *cosmology)
    ours = {"H0": 70, "ombh2": 0.024, "omch2": 0.13, "A_s": 2.2e-9, "n_s": 0.97}
    expected = jk.parametric_model(joint=True)(PARAMETRIC | ours, 3000)
    np.testing.assert_allclose(linked.loglike({})[1], expected.patchy + expected.late, rtol=3e-4)
    assert linked.provider.get_Cl() == pytest.approx(
        cosmology | {"m_ncdm": 0.06, "tau_reio": float(expected.derived["tau"])}, rel=1e-4
    )
