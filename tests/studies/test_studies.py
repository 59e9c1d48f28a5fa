import itertools
import json

import jax
import numpy as np
import pytest
from scipy.stats import binom

import jaxksz as jk
from jaxksz.cli.main import main
from jaxksz.models.stand_in import left_out_error
from jaxksz.simulations import loreli
from jaxksz.studies import grid_suite, misses, real_runs, recovery

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def suite():
    return grid_suite.GridSuite.build(KEY, 128)


@pytest.fixture
def small_suite(suite, monkeypatch):
    monkeypatch.setattr(grid_suite.GridSuite, "build", lambda *_: suite)


def test_the_grid_puts_each_known_run_at_its_number():
    grid = loreli.loreli_grid()
    assert len(np.unique(np.array([*grid.values()]), axis=1).T) == 9828
    for run in loreli.spectrum_runs():
        row = {name: values[run - 10000] for name, values in grid.items()}
        assert row == pytest.approx(loreli.run_parameters(run), abs=1e-4)
    assert loreli.on_the_edge(grid)["f_esc"].mean() == pytest.approx(2 / 3)


@pytest.mark.slow
def test_the_suites_emulator_measures_the_scatter_that_was_added(suite):
    """Between the grid's levels the networks miss too, and its error must hold both."""
    added, runs = left_out_error().patchy.diagonal(), suite.off_grid
    smooth = jk.StandIn.load().catalogue_at(runs.parameters).patchy
    missed = np.mean(np.log(suite.emulator(runs.varied, runs.ell).patchy / smooth) ** 2, axis=0)
    np.testing.assert_allclose(suite.emulator.error.patchy.diagonal(), added + missed, rtol=0.2)
    assert "not LoReLi II" in suite.emulator.catalogue


@pytest.mark.slow
def test_the_papers_analysis_misses_f_esc_though_the_data_measure_it(small_suite):
    study = recovery.run(KEY)
    (table,) = study.tables.values()
    assert table["|b*| >= 1, %"]["f_esc"] > 60 and table["prior-dominated, %"]["f_esc"] == 0
    assert len(study.figures["recovery"]().axes) == 8 and "not LoReLi II" in repr(study)


@pytest.mark.slow
@pytest.mark.long
def test_the_edge_is_why_and_the_shares_add_up(small_suite):
    rates, shares, others = misses.run(KEY).tables.values()
    for name in grid_suite.PARAMETERS:
        rise = rates[", ".join(misses.CAUSES)][name] - rates["none"][name]
        assert sum(share[name] for share in shares.values()) == pytest.approx(rise)
    assert shares["truths on the grid"]["f_esc"] > 25
    assert others["all three, truths on the edge"]["f_esc"] > 95


def test_shapley_values_split_an_interaction_evenly():
    cases = itertools.product((False, True), repeat=3)
    rates = {(a, b, c): np.array([5 + 3 * a + 8 * b * c]) for a, b, c in cases}
    assert np.concatenate([*misses.shapley_values(rates).values()]) == pytest.approx([3, 4, 4])


@pytest.mark.slow
def test_the_side_studies_from_the_command_line(tmp_path, capsys):
    assert main(["study", "variations", "--json", "--out", str(tmp_path)]) == 0
    study = json.loads(capsys.readouterr().out)
    widths, _, shifts, left = study["tables"].values()
    assert "not LoReLi II" in study["about"][0]
    assert widths["stage4, ell <= 5000"]["a_hksz"] > 2 * widths["stage4"]["a_hksz"]
    assert widths["stage4, Shaw's template"]["a_hksz"] > widths["stage4"]["a_hksz"]
    # In the corner f_esc is a half-normal.
    corner = shifts["a corner of the prior"]["f_esc"], left["a corner of the prior"]["f_esc"]
    assert corner == pytest.approx(np.sqrt([2 / np.pi, 1 - 2 / np.pi]), abs=0.01)
    assert (tmp_path / "prior_cut.png").stat().st_size > 10_000


@pytest.mark.slow
@pytest.mark.long
def test_a_left_out_run_shapes_neither_the_model_nor_its_error():
    emulator = jk.Emulator.load()
    misfits = {}
    for run in loreli.spectrum_runs():
        ell, real = loreli.corrected_spectrum(run)
        misfits[run] = np.std(np.log(real / emulator(loreli.run_parameters(run), ell).patchy))
    worst = max(misfits, key=misfits.get)
    blind, (ell, real) = real_runs.emulator_without(worst, KEY), loreli.corrected_spectrum(worst)
    assert np.std(np.log(real / blind(loreli.run_parameters(worst), ell).patchy)) > misfits[worst]
    # Its error of shape, that is: the amplitude's makes up the rest of a fixed total.
    spread = [np.trace(e.patchy) - e.patchy.sum() / 24 for e in (blind.error, emulator.error)]
    assert spread[0] < spread[1]


@pytest.mark.slow
@pytest.mark.long
def test_the_measured_error_covers_the_real_runs():
    study = real_runs.run(KEY, surveys=["stage4"], setups=["optimistic"], draws=8)
    found = study.tables["optimistic, stage4"]
    assert not study.warnings
    for level, name in itertools.product((68, 95), real_runs.PARAMETERS):
        least = binom.ppf(0.01, 21, level / 100) / 21
        assert found[f"% inside {level}%: shortest"][name] >= 100 * least, (level, name)
