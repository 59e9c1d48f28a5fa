import jax
import numpy as np
import pytest
from scipy.stats import norm

import jaxksz as jk
from jaxksz._core import batches
from jaxksz.inference import sampling
from tests.references.posterior import moments
from tests.support import ELL, FIDUCIAL, INTERIOR, toy_catalogue, toy_patchy

KEY = jax.random.key(0)
POINTS = {name: np.array([FIDUCIAL[name], INTERIOR[name]], float) for name in FIDUCIAL}


@pytest.mark.parametrize("setup", ["paper", "realistic"])
@pytest.mark.slow
def test_the_fits_of_a_stack_match_quadrature(setup):
    """Pooled over copies, so that a bias of a hundredth of a width would show."""
    stack = jk.mock(POINTS, setup=setup, key=KEY)
    fits = jk.fit_many(stack[np.arange(160) % 2], key=KEY)
    assert fits.samples["tau"].shape == (160, 4, 300) and fits.diagnostics.ess_min.min() >= 400
    for member in range(2):
        error = float(fits.diagnostics.ess_min[member::2].sum()) ** -0.5
        ends = (2.75, 3.1) if setup == "paper" else (2, 3.8)
        expected = moments(stack[member], setup, a_hksz_grid=np.linspace(*ends, 120))
        assert set(expected) == set(fits.samples)
        for name, (mean, sigma) in expected.items():
            draws = fits.samples[name][member::2].astype(float)
            assert draws.mean() == pytest.approx(mean, abs=4.5 * error * sigma), name
            assert draws.std() == pytest.approx(sigma, rel=5.5 * error), name


@pytest.mark.slow
def test_shortest_intervals_cover_draws_of_the_prior():
    fits = jk.fit_many(jk.prior_mocks(400, key=KEY), key=KEY)
    for level in (0.68, 0.95):
        shares = [inside.mean() for inside in fits.covers(level).values()]
        np.testing.assert_allclose(shares, level, atol=3.5 * np.sqrt(level * (1 - level) / 400))
    assert fits[5].interval()["tau"] == tuple(end[5] for end in fits.interval()["tau"])


@pytest.mark.slow
def test_a_list_arrays_and_a_vmap_give_the_same_fits():
    spellings = [
        [jk.mock(FIDUCIAL), jk.mock(INTERIOR)],
        jk.mock(POINTS),
        jax.vmap(jk.mock)(POINTS),
    ]
    first, *others = (jk.fit_many(data, key=KEY) for data in spellings)
    assert [posterior.fixed["f_x"] for posterior in first] == [10, 1.5]
    assert first[-1].data.truth["f_esc"] == pytest.approx(0.2)
    for other in others:
        for name, estimate in first.summary().items():
            assert np.all(abs(other.summary()[name].mean - estimate.mean) < 0.2 * estimate.sigma)


def test_a_fit_owes_nothing_to_its_neighbours_and_more_compile_nothing(compilations):
    stack = jk.prior_mocks(40, key=KEY)
    first = jk.fit_many(stack[:3], key=KEY)
    compilations.clear()
    covariance = stack.covariance * np.where(np.arange(40) == 2, 1, 9)[:, None, None]
    crowd = jk.fit_many(
        jk.Bandpowers(ELL, stack.d_ell, covariance=covariance, truth=stack.truth), key=KEY
    )
    assert not compilations
    for name, samples in first.samples.items():
        np.testing.assert_array_equal(crowd.samples[name][2], samples[2])


def test_a_member_is_a_whole_posterior_with_the_stacks_summary(tmp_path):
    fits = jk.fit_many(jk.mock(POINTS, setup="paper"), key=KEY)
    fits[1].save(tmp_path / "p.h5")
    member = jk.Posterior.load(tmp_path / "p.h5")
    assert member.converged and member.describes_data and "2 fits" in repr(fits)
    for paper in (False, True):
        for name, estimate in fits.summary(paper_statistics=paper).items():
            own = member.summary(paper_statistics=paper)[name]
            assert [figure[1] for figure in estimate] == pytest.approx(own)


@pytest.mark.slow
def test_many_bands_with_shared_or_own_errors_agree():
    mocks = jk.mock(INTERIOR | {"f_esc": [0.1, 0.4]}, ell=np.arange(1000, 10000, 150), key=KEY)
    shared, own = (
        jk.fit_many(jk.Bandpowers(mocks.ell, mocks.d_ell, sigma, truth=mocks.truth), key=KEY)
        for sigma in (mocks.sigma[0], mocks.sigma[[0, 0]])
    )
    np.testing.assert_allclose(shared.chi_squared, own.chi_squared, atol=0.3)
    assert np.all(abs(shared.summary()["f_esc"].bias) < 3) and shared.describes_data.all()


@pytest.mark.slow
def test_draws_are_judged_alike_where_an_accelerator_would_judge_them(monkeypatch):
    stack = jk.prior_mocks(16, key=KEY)
    on_host = jk.sbc(fits=16, key=KEY, progress=False)
    monkeypatch.setattr(batches.Batching, "eager_on_cpu", batches.Batching.compiled)
    monkeypatch.setattr(sampling, "on_cpu", lambda: False)
    for compiled in (
        jk.sbc(fits=16, key=KEY, progress=False),
        jk.fit_many(stack, key=KEY).calibration(),
    ):
        np.testing.assert_allclose([*compiled.ranks.values()], [*on_host.ranks.values()], atol=1)
        np.testing.assert_allclose(compiled.diagnostics, on_host.diagnostics, rtol=0.01)


@pytest.mark.slow
def test_bad_members_are_marked_and_spoil_no_other(float32):
    good = jk.mock(FIDUCIAL)
    stack = jk.Bandpowers(ELL, [good.d_ell, 1e3 * good.d_ell], good.sigma)
    with pytest.warns(jk.FitWarning) as caught:
        fits = jk.fit_many(stack, key=KEY, max_draws=600)
    assert fits.converged.tolist() == fits.describes_data.tolist() == [True, False]
    assert "1 of 2 fits, at places 1" in str(caught[0].message) and "POOR FIT" in repr(fits)
    assert "NOT CONVERGED" in repr(fits[1])


@pytest.mark.slow
def test_the_papers_statistics_of_a_gaussian_amplitude():
    """With the galaxies fixed, b* is a standard normal and the width is known."""
    width = np.sum(jk.late_template(ELL) ** 2) ** -0.5
    exact, shifts = jk.mock(FIDUCIAL, a_hksz=5), norm.ppf((np.arange(100) + 0.5) / 100)
    d_ell = exact.d_ell + np.outer(shifts * width, jk.late_template(ELL))
    stack = jk.Bandpowers(ELL, d_ell, np.ones(14), truth={"a_hksz": 5})
    report = jk.fit_many(
        stack, key=KEY, model="stand-in", sky=False, setup="optimistic", fixed=FIDUCIAL
    ).recovery()
    np.testing.assert_allclose(report.b_star["a_hksz"], shifts, atol=0.1, rtol=0.12)
    assert report.ci68_plus["a_hksz"].mean() == pytest.approx(2 * width, rel=0.04)
    assert report.missed["a_hksz"] == pytest.approx(0.32, abs=0.04)
    assert report.prior_95["a_hksz"][0] == pytest.approx(9.5, rel=0.01)
    assert report.prior_dominated == {"a_hksz": 0} and "100 fits" in repr(report)


@pytest.mark.slow
def test_fits_without_information_are_prior_dominated_once_flattened():
    mocks = jk.prior_mocks(32, key=KEY)
    blind = jk.Bandpowers(ELL, mocks.d_ell, np.full(14, 1e4), truth=mocks.truth)
    fits = jk.fit_many(blind, key=KEY)
    assert fits.recovery().prior_dominated["log10_tau_sf"] == 1
    plain = fits.recovery(flatten=False)
    assert np.mean(plain.ci68_plus["f_esc"]) == pytest.approx(0.68 * 0.45, rel=0.04)


def test_catalogue_mocks_are_the_runs_own_spectra():
    catalogue, ell = toy_catalogue(), np.array([1500.0, 4000, 9000])
    mocks = jk.catalogue_mocks(catalogue, [7, 3], ell=ell, a_hksz=[1, 2])
    height, tilt = (catalogue.parameters[name][[7, 3]] for name in ("height", "tilt"))
    expected = toy_patchy(height, tilt, ell) + np.outer([1, 2], jk.late_template(ell))
    np.testing.assert_allclose(mocks.d_ell, expected)
    np.testing.assert_allclose(mocks.truth["z_mid"], 7 + tilt, atol=0.01)
    assert "toy suite" in mocks.origin


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: jk.fit_many([], key=KEY), "at least one"),
        (
            lambda: jk.fit_many([jk.mock(FIDUCIAL), jk.mock(FIDUCIAL, ell=ELL + 1)], key=KEY),
            "same multipoles",
        ),
        (
            lambda: jk.fit_many([jk.mock(FIDUCIAL), jk.mock(FIDUCIAL, setup="paper")], key=KEY),
            "same setup",
        ),
        (
            lambda: jk.fit_many(jk.mock(POINTS), key=KEY, fixed={"f_x": [1, 2, 3]}),
            "one for each fit",
        ),
        (lambda: jk.fit_many(jk.Bandpowers(ELL, np.ones((50_001, 14)), ELL), key=KEY), "can hold"),
        (lambda: jk.fit(jk.mock(POINTS), key=KEY), "use fit_many"),
        (lambda: jax.jit(lambda key: jk.fit_many(jk.mock(POINTS), key=key))(KEY), "vmap of fit"),
        (lambda: jk.fit_many(jk.mock(POINTS), key=KEY, fix={}), "unknown option 'fix': choose"),
        (lambda: jk.Bandpowers(ELL, np.ones((3, 14)), np.ones((2, 14))), "sigma has shape"),
        (lambda: jk.Bandpowers(ELL, np.ones((3, 14)), ELL, truth={"tau": [1, 2]}), "true tau"),
        (lambda: jk.mock(POINTS).write("never.csv"), "index this stack"),
        (lambda: jk.catalogue_mocks(toy_catalogue(), [400]), "outside the catalogue"),
    ],
)
def test_bad_stacks_are_refused(call, cause):
    with pytest.raises(jk.InputError, match=cause):
        call()
