"""Public calls that JAX can transform, each as a function of one number near 0.2.

A case is made at a size: 1 is the usual one, and 10 has ten times the multipoles, redshifts or
cells. As in a notebook's loop, each call builds its objects anew.
"""

import jax
import numpy as np
from numpyro.infer.util import log_density

import jaxksz as jk
from benchmarks.surface.cases import Cases
from tests.support import INTERIOR, PARAMETRIC

CASES = Cases()
case = CASES.add


def multipoles(size):
    return np.linspace(1500, 9500, 14 * size)


def redshifts(size):
    return np.linspace(5, 16, 40 * size)


def tables(size):
    z, k = redshifts(size), np.geomspace(0.025, 2.2, 10)
    x_hii = 1 / (1 + np.exp(2 * (z - 7.5)))
    return z, k, x_hii, np.outer(1.1 - x_hii, 5000 / (1 + (k / 0.1) ** 3))


@case("PowerLawHistory", "AbstractHistory")
def power_law_x_hii(size):
    z = redshifts(size)
    return lambda f: jk.PowerLawHistory(7 + f, 5.5).x_hii(z)


@case("TanhHistory")
def tanh_duration(size):
    return lambda f: jk.TanhHistory(7, 0.3 + f).duration


@case("TabulatedHistory")
def tabulated_x_hii(size):
    z, _, x_hii, _ = tables(size)
    return lambda f: jk.TabulatedHistory(z, (1 - f / 100) * x_hii).x_hii(z + 0.01)


@case()
def tabulated_midpoint(size):
    z, _, x_hii, _ = tables(size)
    return lambda f: jk.TabulatedHistory(z, (1 - f / 100) * x_hii).midpoint


@case("electron_fraction")
def electron_fraction(size):
    z = redshifts(size)
    return lambda f: jk.electron_fraction(jk.TanhHistory(7 + f), z)


@case("optical_depth")
def optical_depth(size):
    return lambda f: jk.optical_depth(jk.TanhHistory(7 + f))


@case("planck18")
def planck_distance(size):
    z = redshifts(size)
    return lambda f: jk.planck18().comoving_distance(z + f)


@case("Cosmology")
def free_growth(size):
    z = redshifts(size)
    return lambda f: jk.Cosmology(H0=68 + f).growth_factor(z)


@case()
def free_nonlinear_power(size):
    k = np.geomspace(1e-3, 10, 100 * size)
    return lambda f: jk.Cosmology(H0=68 + f).nonlinear_power(k, [0.0, 1.0, 7.0])


@case("TabulatedCosmology")
def tabulated_cosmology(size):
    z, k, planck = np.geomspace(1, 26, 20) - 1, np.geomspace(1e-4, 50, 200 * size), jk.planck18()
    spectra = {"linear": planck.linear_power(k, z), "nonlinear": planck.nonlinear_power(k, z)}
    given = jax.device_get(spectra) | {"ombh2": 0.02237, "omch2": 0.12}
    hubble = np.asarray(planck.hubble(z))
    return lambda f: jk.TabulatedCosmology(z, k, hubble=(1 + f / 9) * hubble, **given).hubble(7)


@case("GorceElectrons", "AbstractElectrons", "GasBias")
def gorce_power(size):
    z, k, x_hii, _ = tables(size)
    return lambda f: jk.GorceElectrons(3.7, f, gas=jk.GasBias(9)).power(k, z, x_hii, jk.planck18())


@case("TabulatedElectrons")
def tabulated_power(size):
    z, k, x_hii, p_ee = tables(size)
    return lambda f: jk.TabulatedElectrons(k, z, f * p_ee).power(1.1 * k, z, x_hii, jk.planck18())


@case("ksz_spectrum", "Spectrum")
def ksz_spectrum(size):
    ell, history = multipoles(size), jk.PowerLawHistory(7, 5.5)
    return lambda f: jk.ksz_spectrum(ell, history, jk.GorceElectrons(3.7, f)).total


@case()
def ksz_free_cosmology(size):
    model = multipoles(size), jk.PowerLawHistory(7, 5.5), jk.GorceElectrons(3.7, 0.1)
    return lambda f: jk.ksz_spectrum(*model, cosmology=jk.Cosmology(H0=68 + f)).total


@case()
def ksz_of_tables(size):
    ell, (z, k, x_hii, p_ee) = multipoles(1), tables(size)

    def call(f):
        model = jk.TabulatedHistory(z, x_hii), jk.TabulatedElectrons(k, z, f * p_ee)
        return jk.ksz_spectrum(ell, *model).total

    return call


@case("SourceModel")
def source_model(size):
    sources = jk.StandIn.load().sources
    return lambda f: sources(jk.Astrophysics(**INTERIOR | {"f_esc": f}))[0].values


@case("StandIn")
def stand_in(size):
    ell, model = multipoles(size), jk.StandIn.load()
    return lambda f: model(INTERIOR | {"f_esc": f}, ell).patchy


@case("Emulator", "Prediction", "Astrophysics")
def emulator(size):
    ell, emulator = multipoles(size), jk.Emulator.load()
    return lambda f: emulator(jk.Astrophysics(**INTERIOR | {"f_esc": f}), ell).patchy


@case("ModelError")
def emulator_covariance(size):
    ell, emulator = multipoles(size), jk.Emulator.load()
    return lambda f: emulator.fractional_covariance(ell + f)


@case("Model", "parametric_model", "source_model")
def joint_model(size):
    ell, model = multipoles(size), jk.parametric_model(joint=True)
    return lambda f: model(PARAMETRIC | {"kappa": f / 2}, ell).late


@case("late_template", "LateTemplate", "foreground_residual")
def templates(size):
    ell = multipoles(size)
    own = jk.LateTemplate([100, 3000, 20_000], [0.1, 1, 1.5])
    return lambda f: jk.late_template(ell + f, own) + jk.foreground_residual(ell + f)


@case("Survey", "NoiseCurve", "Setup")
def survey_sigma(size):
    ell = multipoles(size)
    curve = jk.NoiseCurve(np.arange(100, 10_000), np.geomspace(1, 100, 9900))
    return lambda f: jk.Survey(f, 1.5, 6, residual=curve).sigma(ell, 3.0)


@case("mock", "Bandpowers")
def mock(size):
    ell = multipoles(size)
    return lambda f: jk.mock(INTERIOR | {"f_esc": f}, ell=ell).sigma


@case("Windows")
def mock_with_windows(size):
    windows = jk.Windows.top_hat(np.linspace(1500, 9500, 14 * size + 1))
    return lambda f: jk.mock(INTERIOR | {"f_esc": f}, windows=windows).sigma


@case("loreli_mock")
def loreli_mock(size):
    return lambda f: jk.loreli_mock(a_hksz=3 + f).sigma


@case("fisher", "Fisher", "Constraint")
def fisher(size):
    options = {"ell": multipoles(size), "measurements": jk.Constraint({"z_mid": (6.6, 0.2)})}
    return lambda f: jk.fisher(INTERIOR, survey=jk.Survey(f, 1.5, 6), **options).sigma["tau"]


@case("numpyro_model")
def numpyro_density(size):
    data = jk.mock(INTERIOR, ell=multipoles(size))
    point = INTERIOR | {"a_hksz": 2.9, "derived_error": np.zeros(3)}
    return lambda f: log_density(jk.numpyro_model, (data,), {}, point | {"f_esc": f})[0]


@case("cube_spectra", "CubeSpectra")
def cube_spectra(size):
    field = np.random.default_rng(0).random((round(32 * size ** (1 / 3)),) * 3, np.float32)
    return lambda f: jk.cube_spectra(field + f, field, 100).p_ee
