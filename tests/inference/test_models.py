"""Fits of models that are not emulators."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy.stats import multivariate_normal, norm

import jaxksz as jk
from tests.references.posterior import model_covariance
from tests.support import ELL, INTERIOR, PARAMETRIC

KEY = jax.random.key(0)


def banana(p, ell):
    return {
        "total": (p["a"] * p["b"] ** 2 + 1) * (ell / 3000) ** (0.002 * p["a"]),
        "sum": p["a"] + p["b"],
    }


BANANA = jk.Model(banana, {"a": (0.5, 4), "b": (0.2, 2)})
STEADY = jk.Model(lambda p, ell: {"total": p["a"], "twice_b": 2 * p["b"]}, BANANA.domain)


def assert_moments(posterior, name, values, weights):
    mean = np.average(values, weights=weights)
    sigma = np.average((values - mean) ** 2, weights=weights) ** 0.5
    found = posterior.summary()[name]
    assert abs(found.mean - mean) < 4 * sigma / posterior.diagnostics.ess_min**0.5
    assert found.sigma == pytest.approx(sigma, rel=0.04)


@pytest.mark.slow
def test_a_thin_curved_posterior_is_that_of_quadrature():
    """Its width is a ten-thousandth of its length."""
    data = jk.Bandpowers(ELL, banana({"a": 2.0, "b": 1.0}, ELL)["total"], np.full(14, 3e-3))
    posterior = jk.fit(data, model=BANANA, key=KEY, ess=20_000)
    a, product = np.meshgrid(np.linspace(0.5, 4, 700), np.linspace(1.98, 2.02, 300))
    b = (product / a) ** 0.5
    mean = banana({"a": a[..., None], "b": b[..., None]}, ELL)["total"]
    weights = np.exp(-np.sum((mean - data.d_ell) ** 2, -1) / 2 / 9e-6) / (a * b) * (b < 2)
    for name, values in {"a": a, "b": b, "sum": a + b}.items():
        assert_moments(posterior, name, values, weights)


@pytest.mark.slow
def test_two_narrow_modes_get_equal_weights_though_one_has_little_prior_around_it():
    model = jk.Model(lambda p, ell: p["a"] ** 2 + 0 * ell, {"a": (-1.1, 30)})
    data = jk.Bandpowers(ELL, np.ones(14), np.full(14, 0.01))
    for seed in range(5):
        draws = jk.fit(data, model=model, key=jax.random.key(seed)).samples["a"]
        assert np.mean(draws < 0) == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
def test_sbc_passes_for_a_users_function_with_a_template_and_a_measurement():
    model = jk.Model(
        lambda p, ell: {"patchy": p["a"] * jnp.exp(-ell / 3000 * p["b"]), "tau": 0.05 * p["b"]},
        [jk.Parameter("a", 0.3, 3, log=True), jk.Parameter("b", 0.5, 2)],
    )
    report = jk.sbc(model=model, measurements="planck-tau", fits=160, key=KEY, progress=False)
    assert report.passed and {*report.ranks} == {
        "a",
        "b",
        "a_hksz",
        "tau",
        "patchy_3000",
        "log_likelihood",
    }


@pytest.mark.parametrize("correlation", [0, 0.6])
def test_many_bands_of_a_rough_function_with_only_reverse_derivatives(correlation):
    @jax.custom_vjp
    def opaque(x):
        return x

    opaque.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))
    ell = np.linspace(1000, 9000, 100)
    design = np.stack([np.ones(100), np.sin(ell / 37)], axis=1)
    model = jk.Model(
        lambda p, ell: opaque(p["level"]) + p["ripple"] * np.sin(ell / 37),
        {"level": (0, 5), "ripple": (-1, 1)},
    )
    covariance = 0.04 * correlation ** abs(np.arange(100)[:, None] - np.arange(100))
    data = jk.Bandpowers(ell, design @ [3, 0.2], covariance=covariance)
    summary = jk.fit(data, model=model, key=KEY).summary()
    sigma = np.linalg.inv(design.T @ np.linalg.solve(covariance, design)).diagonal() ** 0.5
    for name, truth, width in zip(summary, [3, 0.2], sigma, strict=True):
        assert summary[name].mean == pytest.approx(truth, abs=0.08 * width)
        assert summary[name].sigma == pytest.approx(width, rel=0.05)


def test_a_derived_number_that_nothing_moves_is_no_failure():
    posterior = jk.fit(jk.Bandpowers([3000], [3.0], [0.5]), model=STEADY, fixed={"b": 1}, key=KEY)
    assert posterior.converged and posterior.summary()["twice_b"].mean == 2
    assert repr(pickle.loads(pickle.dumps(posterior))) == repr(posterior)  # though a lambda made it


def test_a_function_that_fails_inside_its_prior_never_looks_converged():
    model = jk.Model(lambda p, ell: jnp.sqrt(p["a"]) + 0 * ell, {"a": (-1, 1)})
    with pytest.warns(jk.FitWarning, match="NOT CONVERGED"):
        jk.fit(jk.Bandpowers([3000], [0.1], [1.0]), model=model, key=KEY, max_draws=400)


@pytest.mark.slow
def test_the_joint_model_is_sampled_through_the_integral(compilations):
    data = jk.mock(PARAMETRIC, model="joint", survey="so-lat")
    history, electrons = jk.PowerLawHistory(7, 5.5), jk.GorceElectrons(3.7, 0.1)
    np.testing.assert_allclose(data.d_ell, jk.ksz_spectrum(ELL, history, electrons).total, 1e-5)
    options = {"model": "joint", "key": KEY, "ess": 1000}
    posterior = jk.fit(data, **options)
    assert [*posterior.samples] == [*PARAMETRIC, "tau", "duration"]

    # The draws' own likelihoods, from the whole integral, must be those that the sampler saw.
    draws = {name: posterior.samples[name][:, -1] for name in PARAMETRIC}
    signal = jk.parametric_model(joint=True)(draws, ELL)
    joint = jk.parametric_model(joint=True)
    direct = [
        multivariate_normal(total, data.covariance + model_covariance(joint, patchy, ELL)).logpdf(
            data.d_ell
        )
        for total, patchy in zip(
            np.asarray(signal.total), np.asarray(signal.patchy, float), strict=True
        )
    ]
    assert np.ptp(posterior.log_likelihood[:, -1] - direct) < 0.05
    np.testing.assert_allclose(posterior.samples["tau"][:, -1], signal.derived["tau"], rtol=0.2)
    assert all(
        low < PARAMETRIC[n] < high
        for n, (low, high) in posterior.interval(0.99).items()
        if n in draws
    )
    compilations.clear()
    jk.fit(jk.Bandpowers(ELL, 1.01 * data.d_ell, 30 * data.sigma), sky=False, **options)
    assert not compilations


def test_the_source_model_is_the_one_that_the_emulator_learned():
    direct, emulated = jk.mock(INTERIOR, model="sources"), jk.mock(INTERIOR)
    np.testing.assert_allclose(
        direct.d_ell - 2.9 * jk.late_template(ELL),
        emulated.d_ell - 2.9 * jk.late_template(ELL),
        rtol=5e-3,
    )
    assert direct.truth["tau"] == pytest.approx(emulated.truth["tau"], rel=2e-3)
    assert "not LoReLi II" in direct.origin


def test_the_numpyro_model_takes_a_function_and_a_constraint():
    data, prior = jk.Bandpowers([3000], [3.0], [0.5]), jk.Constraint({"sum": (3, 0.2)})

    def density(a, b):
        options = {"model": BANANA, "measurements": prior}
        return log_density(jk.numpyro_model, (data,), options, {"a": a, "b": b})[0]

    def expected(a, b):
        return norm(a * b**2 + 1, 0.5).logpdf(3) + norm(a + b, 0.2).logpdf(3)

    assert density(2.0, 1.1) - density(1.0, 1.5) == pytest.approx(
        expected(2, 1.1) - expected(1, 1.5), abs=1e-4
    )


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jk.Model(banana, {"a": (0, 1), "b": 2}), "b needs two bounds"),
        (lambda: jk.Model(lambda p, ell: {"late": ell}, {"a": (0, 1)}), "must return total"),
        (lambda: jk.Model(lambda p, ell: {"total": ell, "x": ell}, {"a": (0, 1)}), "one number"),
        (lambda: jk.Model(lambda p, ell: ell, {"a_hksz": (0, 1)}), "cannot use the name a_hksz"),
        (
            lambda: jk.mock({"a": 1}, model=jk.Model(lambda p, ell: np.ones(3), {"a": (0, 1)})),
            "each of 14",
        ),
        (lambda: jk.mock({"a": 9, "b": 1}, model=BANANA), "a = 9 is outside"),
        (lambda: jk.mock(PARAMETRIC, model=banana), r"wrap a function as Model"),
        (lambda: jk.mock(PARAMETRIC, model="gorce"), "unknown model"),
        (lambda: jk.mock(PARAMETRIC | {"z_end": 7.5}, model="joint"), "z_mid - z_end"),
        (lambda: jk.mock(INTERIOR, model="sources", emulator=jk.Emulator.load()), "either"),
        (lambda: jk.fit(jk.mock(INTERIOR), model="joint", free="a_hksz", key=KEY), "own late"),
        (lambda: jk.parametric_model(kappa=(0.1, 10)), "kappa = 10 is outside"),
    ],
)
def test_bad_models_are_refused(call, message):
    with pytest.raises(jk.InputError, match=message):
        call()


@pytest.mark.slow
def test_the_joint_source_model_takes_its_late_signal_from_its_own_history():
    signal = jk.source_model(joint=True)(INTERIOR, ELL)
    z_end = jk.Emulator.load()(INTERIOR, ELL).history.redshift_at(0.97)
    abrupt = jk.ksz_spectrum(ELL, jk.PowerLawHistory(z_end + 1, z_end), jk.GorceElectrons(3.7, 0.1))
    np.testing.assert_allclose(signal.late, abrupt.late, rtol=0.03)
