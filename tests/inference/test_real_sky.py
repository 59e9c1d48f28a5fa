import csv
import pickle

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.stats import chi2

import jaxksz as jk
from jaxksz.inference.problem import Problem
from jaxksz.inference.results.prior_influence import influence
from jaxksz.models.library import MODELS, as_model
from jaxksz.observation.late import shape_errors
from jaxksz.observation.provenance import MadeBy
from tests.references.posterior import late_covariance
from tests.support import ELL, INTERIOR, PARAMETRIC

KEY = jax.random.key(0)
QUOTED = "tau", "z_mid", "duration", "patchy_3000"


def sky(d_ell, sigma):
    return jk.Bandpowers(ELL, d_ell + 0 * ELL, sigma + 0 * ELL)


@pytest.mark.slow
def test_the_default_fit_holds_the_truths_of_skies_that_it_did_not_make(shared):
    folder = shared.parent / "cases/skies"
    for truth in csv.DictReader((folder / "truths.csv").read_text().splitlines()):
        posterior = jk.fit(jk.Bandpowers.read(folder / truth["file"]), key=KEY)
        summary, interval = posterior.summary(), posterior.interval(0.95)
        for name in QUOTED:
            assert interval[name][0] <= float(truth[name]) <= interval[name][1]
            assert abs(summary[name].mean - float(truth[name])) < 3 * summary[name].sigma
        assert np.ptp(interval["patchy_3000"]) < 2 or not truth["file"].endswith("_2.csv")


@pytest.mark.slow
def test_a_bright_sky_is_measured_and_no_information_is_marked_as_the_prior(tmp_path):
    patchy = np.asarray(
        as_model("parametric")(PARAMETRIC | {"log10_alpha0": 4.3, "kappa": 0.06}, ELL).patchy
    )
    total = patchy + 2 * jk.late_template(ELL, "battaglia")
    posterior = jk.fit(sky(total, 0.02 * total), key=KEY)
    found = posterior.summary()["patchy_3000"]
    assert abs(found.mean - patchy[3]) < 2 * found.sigma < 1
    assert "patchy_3000" not in posterior.prior_dominated and "tau" in posterior.prior_dominated

    blind = jk.fit(sky(3, 1000), key=KEY)
    assert blind.prior_dominated == list(blind.samples) and blind.summary()["tau"].sigma > 0.015
    assert repr(blind).count("PRIOR-DOMINATED") == len(blind.samples)
    assert "Gorce template, its shape marginalised, a_hksz flat from 1.25 to 10" in repr(blind)
    blind.save(tmp_path / "blind.h5")
    assert repr(jk.Posterior.load(tmp_path / "blind.h5")) == repr(blind)
    titles = [axis.get_title() for axis in jk.plots.corner(blind, parameters=["tau"]).axes]
    assert titles == ["PRIOR-DOMINATED"]


@pytest.mark.slow
def test_todays_data_give_plancks_tau_by_default():
    posterior = jk.fit(measurements="spt3g,planck-tau", key=KEY)
    assert posterior.summary()["tau"][:2] == pytest.approx((0.0544, 0.0073), abs=0.0015)
    assert "tau" not in posterior.prior_dominated
    assert posterior.prior_influence["patchy_3000"].limit == posterior.upper_limit("patchy_3000")


@pytest.mark.parametrize(
    "draw, expected",
    [
        (lambda rng: rng.normal(0.03, 0.004, 8000), None),  # near an edge, but clear of it
        (lambda rng: abs(rng.normal(0, 0.1, 8000)), ("lower", 0.196)),
        (lambda rng: 1 - abs(rng.normal(0, 0.1, 8000)), ("upper", 0.804)),
        (lambda rng: rng.random(8000), (None, None)),
        (lambda rng: rng.beta(1.5, 1.5, 8000), (None, None)),
    ],
)
def test_measurements_limits_and_priors_are_told_apart(draw, expected):
    found = influence(draw(np.random.default_rng(0)), np.linspace(0, 1, 12_800))
    assert (found and found[1:]) == (expected and pytest.approx(expected, abs=0.01))


@pytest.mark.slow
def test_a_chi_squared_of_26_does_not_pass():
    exact = jk.mock(INTERIOR, survey="so-lat")
    fixed = {name: INTERIOR[name] for name in ("log10_tau_sf", "log10_m_min", "f_esc")}
    covariance = exact.covariance + late_covariance(ELL)
    patchy, late = exact.d_ell - 2.9 * jk.late_template(ELL), jk.late_template(ELL)
    covariance += np.outer(patchy, patchy) * jk.Emulator.load().fractional_covariance(ELL)
    ripple = (-1.0) ** np.arange(14) * np.diag(np.linalg.inv(covariance)) ** -0.5
    ripple -= (
        late
        * (late @ np.linalg.solve(covariance, ripple))
        / (late @ np.linalg.solve(covariance, late))
    )
    ripple *= np.sqrt(26 / (ripple @ np.linalg.solve(covariance, ripple)))
    data = jk.Bandpowers(ELL, exact.d_ell + ripple, covariance=exact.covariance, truth=exact.truth)
    with pytest.warns(jk.FitWarning, match="POOR FIT"):
        posterior = jk.fit(data, key=KEY, fixed=fixed)
    # Only a_hksz varies, and it adds a chi-squared of one degree of freedom.
    expected = chi2(14).sf(26 + chi2(1).ppf((np.arange(999) + 0.5) / 999)).mean()
    assert (posterior.chi_squared, posterior.p_value) == pytest.approx((26, expected), rel=0.05)


def test_the_prior_on_the_late_shape_holds_the_published_ones_and_our_gas_models():
    joint = as_model("joint")
    gas = {"k_f": np.array([2, 4, 15, 20]), "g": np.array([0.25, 1, 0.3, 2])}
    late = np.asarray(joint(PARAMETRIC | gas, ELL).late)
    shapes = [*(late / late[:, [3]]), *(jk.late_template(ELL, n) for n in ("shaw", "battaglia"))]
    rows = shape_errors(ELL, "gorce")
    covariance = rows.T @ rows + 0.0005**2 * np.eye(14)
    for offset in shapes - jk.late_template(ELL):
        assert offset @ np.linalg.solve(covariance, offset) < chi2(14).ppf(0.68)


def test_battaglias_template_is_that_of_fgspectra(shared):
    whole = jk.LateTemplate.read(shared / "noise/cl_ksz_bat.dat")
    np.testing.assert_allclose(jk.late_template(ELL, "battaglia"), whole(ELL), rtol=0.015)


def test_a_users_template_and_prior_are_used_and_named(tmp_path):
    (tmp_path / "mine.txt").write_text("My shape\nD_ell; ell\n0;0\n2;1000\n4;3000\n\n4;10000\n")
    template = jk.LateTemplate.read(tmp_path / "mine.txt")
    assert template([1000, 3000, 9000]) == pytest.approx([0.5, 1, 1])
    data = jk.mock(INTERIOR, template=template)
    assert data.d_ell[-1] == pytest.approx(2.9 + jk.Emulator.load()(INTERIOR, 9500).patchy)
    heading = Problem(data, priors={"a_hksz": dist.Normal(2, 0.5)}).heading
    assert "the mine.txt template, its shape marginalised, a_hksz 2 +- 0.5" in heading[-1]
    with pytest.raises(jk.InputError, match="template's range"):
        jk.LateTemplate([4000, 5000], [1, 1])


def test_the_bundled_polynomials_follow_the_integral(precision):
    model, rng = as_model("wide"), np.random.default_rng(0)
    points = model.domain.from_cube(rng.random((200, 11)).round(1)) | model.domain.held
    ell = np.array([100, 777, 3000, 9500, 20_000.0])
    quick = jax.jit(jax.vmap(model.for_sampling(ell, model.domain.held)))
    found, exact = quick({n: points[n] for n in model.domain.names[:4]}), model(points, ell)
    np.testing.assert_allclose(found.patchy, exact.patchy, rtol=5e-3)
    np.testing.assert_allclose(found.tau, exact.tau, rtol=1e-3)


@pytest.mark.parametrize("name", sorted({*MODELS} - {"template"}))
def test_every_model_has_an_error_and_its_mock_remembers_it_in_a_file(name, tmp_path):
    model = as_model(name)
    assert model.for_sky().fractional_covariance(np.array([3000.0])) > 0.06**2
    data = jk.Bandpowers([2000, 3000], [3, 3.2], [1, 1], made_by=MadeBy.of(model, model))
    data.write(tmp_path / "mock.csv")
    for again in jk.Bandpowers.read(tmp_path / "mock.csv"), pickle.loads(pickle.dumps(data)):
        assert Problem(again).model.name == model.name and not Problem(again).sky


def test_the_21cmfast_emulators_error_has_its_resolution():
    sigma = jk.Emulator.load("21cmfast").fractional_covariance([3000, 6500]).diagonal() ** 0.5
    assert sigma == pytest.approx([0.22, 0.94], abs=0.02)


@pytest.mark.parametrize("suffix", ["csv", "fits"])
def test_only_where_the_data_came_from_decides_whether_they_are_the_sky(suffix, tmp_path):
    mock, path = jk.mock(INTERIOR, template="shaw"), tmp_path / f"bands.{suffix}"

    def through_a_file(data):
        data.write(path) if suffix == "csv" else jk.write_sacc(path, data)
        return jk.Bandpowers.read(path) if suffix == "csv" else jk.read_sacc(path)

    for measurements in (), "planck-tau":
        problem = Problem(again := through_a_file(mock), measurements=measurements)
        assert problem.prior.fixed == {"f_x": 1.5, "r_hs": 0.4} and problem.template == "shaw"
        assert not problem.model.correction and not again.truth
        theirs = through_a_file(sky(mock.d_ell, mock.sigma))
        assert "wide" in Problem(theirs, measurements=measurements).model.name
        problem = Problem(theirs, model="stand-in", measurements=measurements)
        assert problem.model.correction and not problem.prior.fixed


def test_numbers_pasted_over_a_mock_are_the_sky_and_a_lost_model_is_asked_for(tmp_path):
    jk.mock(INTERIOR, setup="optimistic").write(path := tmp_path / "bands.csv")
    header = path.read_text().splitlines()[:3]
    path.write_text("\n".join([*header, "2000,3.1,0.2", "3000,3.3,0.2"]))
    assert Problem(jk.Bandpowers.read(path)).sky

    line = jk.Model(lambda p, ell: p["a"] + 0 * ell, {"a": (0, 9)})
    data = jk.mock({"a": 3}, model=line)
    assert Problem(data).model is line
    data.write(path)
    with pytest.raises(jk.InputError, match="not bundled"):
        Problem(jk.Bandpowers.read(path))
    with pytest.raises(jk.InputError, match="mix mocks"):
        jk.Bandpowers.stack(
            [
                jk.Bandpowers(
                    ELL,
                    data.d_ell,
                    data.sigma,
                    setup=data.setup,
                    template="gorce",
                    truth=data.truth,
                ),
                data,
            ]
        )


def test_a_stack_of_mocks_files_keeps_each_ones_held_values(tmp_path):
    for f_x in 1, 2:
        mock = jk.mock(INTERIOR | {"f_x": f_x}, emulator=jk.Emulator.load())
        mock.write(tmp_path / f"{f_x}.csv")
    stack = jk.Bandpowers.stack([jk.Bandpowers.read(path) for path in sorted(tmp_path.iterdir())])
    assert Problem(stack).prior.fixed["f_x"].tolist() == [1, 2]
    twins = [jk.mock(INTERIOR, emulator=jk.Emulator.load()) for _ in range(2)]
    assert "stand-in" in Problem(jk.Bandpowers.stack(twins)).model.name


def test_naming_a_galaxy_parameter_chooses_the_stand_in_as_corrected_for_the_sky():
    assert Problem(sky(3, 1), fixed={"f_x": 1}).model.correction
