"""Every kind of model is called alike, and keeps its error."""

import copy
import pickle

import jax
import numpy as np
import pytest

import jaxksz as jk
from jaxksz.models.interpolation import Polynomials
from jaxksz.models.library import as_model
from tests.support import ELL, INTERIOR, PARAMETRIC


def tanh(p, ell):
    return {"patchy": ell / 3000, "history": jk.TanhHistory(p["middle"])}


@pytest.mark.parametrize(
    "make, point, varied",
    [
        (jk.Emulator.load, INTERIOR, "f_esc"),
        (jk.StandIn.load, INTERIOR, "f_esc"),
        (lambda: as_model("stand-in").for_sky(), INTERIOR, "f_esc"),
        (jk.parametric_model, PARAMETRIC, "z_mid"),
        (lambda: jk.Model(tanh, {"middle": (6, 9)}), {"middle": 7.0}, "middle"),
    ],
    ids=["emulator", "stand-in", "for the sky", "parametric", "function"],
)
def test_arrays_give_one_prediction_with_a_usable_history(make, point, varied):
    values, z = point[varied] * np.array([[1.0, 1.1, 1.2]]), np.array([6.0, 6.5, 7, 8])
    found = make()(point | {varied: values}, [2000, 3000])
    assert isinstance(found, jk.Prediction) and found.total.shape == (1, 3, 2)
    assert found.x_hii(z).shape == (1, 3, 4) and np.all(np.diff(found.tau) > 0)
    np.testing.assert_allclose(
        found.history.x_hii(z)[0, 2], found.history[0, 2].x_hii(z), atol=1e-5
    )
    np.testing.assert_allclose(found.history.midpoint, found.z_mid, rtol=1e-4)
    np.testing.assert_allclose(found.history.duration, found.duration, rtol=1e-3)


def picking(p, ell):
    found = COMPILED(p, ell)
    return {"patchy": found.patchy, "tau": found.tau}


COMPILED = jax.jit(jk.Emulator.load())


@pytest.mark.parametrize(
    "function",
    [jk.Emulator.load(), lambda p, ell: jk.Emulator.load()(p, ell), picking],
    ids=["itself", "its prediction", "parts of it, compiled"],
)
def test_a_model_around_an_emulator_keeps_its_error(function):
    domain = jk.Emulator.load().domain
    COMPILED(domain.centre(), np.array([3000.0]))
    model, expected = jk.Model(function, domain), jk.fisher(INTERIOR).sigma["tau"]
    assert jk.fisher(INTERIOR, model=model).sigma["tau"] == pytest.approx(expected, rel=1e-3)
    assert "not LoReLi II" in model.name and model.ell_range == (500, 14500)
    assert jk.Model(function, domain, error=False).error is None


def test_a_model_around_one_for_the_sky_is_corrected_once():
    sky = as_model().for_sky()
    around = jk.Model(sky).for_sky()
    np.testing.assert_allclose(around(INTERIOR, ELL).patchy, sky(INTERIOR, ELL).patchy, rtol=1e-5)
    np.testing.assert_allclose(around.fractional_covariance(ELL), sky.fractional_covariance(ELL))


def test_an_error_that_cannot_follow_its_spectrum_is_refused():
    emulator = jk.Emulator.load()
    with pytest.raises(jk.InputError, match='Return that part as "patchy"'):
        jk.Model(lambda p, ell: emulator(p, ell).patchy + 3, emulator.domain)


def test_a_given_error_and_a_reverse_only_derivative_reach_the_forecast():
    @jax.custom_vjp
    def opaque(x):
        return x

    opaque.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))
    model = jk.Model(
        lambda p, ell: {"total": opaque(p["a"]), "tau": p["a"] / 50, "unused": 1.0},
        {"a": (0, 100)},
        returns=["total", "tau"],
        error={"total": 0.04, "tau": 0.03},
    )
    sigma = jk.fisher({"a": 3.0}, model=model, setup="optimistic").sigma
    assert sigma == pytest.approx({"a": 3 * 0.04, "tau": 0.06 * 0.05}, rel=0.005)


def test_copies_of_a_model_compile_nothing(compilations):
    model = jk.parametric_model()
    model(PARAMETRIC, ELL)
    compilations.clear()
    for other in pickle.loads(pickle.dumps(model)), copy.deepcopy(model), jk.parametric_model():
        other(PARAMETRIC, ELL)
    assert not compilations


def test_every_model_goes_in_by_object_by_name_or_by_file(tmp_path):
    jk.Emulator.load().save(tmp_path / "mine.h5")
    spellings = "stand-in", jk.Emulator.load(), tmp_path / "mine.h5", str(tmp_path / "mine.h5")
    for model in spellings:
        np.testing.assert_array_equal(jk.mock(INTERIOR, model=model).d_ell, jk.mock(INTERIOR).d_ell)
    assert as_model(jk.StandIn.load()).name == as_model("sources").name


@pytest.mark.slow
def test_the_samplers_polynomials_follow_the_integral_or_are_not_used():
    model = jk.parametric_model(joint=True)
    points = model.domain.from_cube(np.random.default_rng(0).random((300, 12))) | model.domain.held
    quick, exact = model.for_sampling(ELL, model.domain.held), model(points, ELL)
    assert type(quick).__name__ == "Interpolated"
    found = jax.jit(jax.vmap(quick))(
        {name: points[name] for name in PARAMETRIC} | {"late_scale": np.ones(300)}
    )
    for part in "patchy", "late", "tau", "duration":
        np.testing.assert_allclose(getattr(found, part), getattr(exact, part), rtol=4e-4)
    assert Polynomials.through(lambda cube: abs(cube - 0.4), [8, 8], 1e-3) is None
