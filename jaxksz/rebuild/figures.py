"""Published figures, cut down to the columns that the library uses."""

import csv
from pathlib import Path

import numpy as np

from .._core.io import writing
from ..simulations.loreli import DOMAIN

_LORELI = (
    "From Lisa McBride's notebooks (github.com/lisaleemcb, MIT licence), on LoReLi II"
    " simulations by Romain Meriot and Benoit Semelin"
)
_FOREGROUNDS = (
    "Foreground residual as D_ell in uK^2, recomputed without kSZ from CMB-HD's 90 and 150 GHz"
    " tables (MacInnis, Sehgal & Rothermel 2023, BSD 3-Clause licence)"
)
_RAGHUNATHAN = (
    "Minimum-variance ILC residuals (noise and Agora foregrounds) as D_ell in uK^2, from"
    " Raghunathan & Omori 2023 (arXiv:2304.09166, MIT licence)"
)
_SIMONS = (
    "Baseline ILC noise of the Simons Observatory's LAT on 40% of the sky as N_ell in uK^2, at"
    " every 20th multipole (github.com/simonsobs/so_noise_models, BSD 2-Clause licence)"
)
_SPT_TEST = (
    "The lensed CMB, as D_ell in uK^2, of the test in github.com/xgarrido/spt_likelihoods, thinned"
)
_SPT_TEST_ELL = *range(10, 4000, 20), *range(4000, 13501, 100)
# Runs whose P_ee is public: one has no other figure, so it is placed by its number on the grid.
_RUN_11022 = dict(zip(DOMAIN.names, ("0.15", "0.4", "0.97663", "9.6", "0.275"), strict=True))

Rows = list[dict[str, str]]


def figures(folder: Path, source: Path) -> None:
    """`source` holds the folders of the project's reference data."""

    def read(name: str, **constant: str) -> Rows:
        return [row | constant for row in csv.DictReader((source / name).read_text().splitlines())]

    def write(name: str, credit: str, columns: tuple[str, ...], rows: Rows) -> None:
        lines = [f"# {credit}", ",".join(columns)]
        lines += dict.fromkeys(",".join(row[column] for column in columns) for row in rows)
        content = "".join(f"{line}\n" for line in lines).encode()
        writing.write("table of published figures", (folder / f"{name}.csv", content))

    cmb = np.load(source / "spt_high_ell/dltt_from_cosmomc.npy")
    thinned = [{"ell": str(ell), "d_ell": f"{cmb[ell]:.7g}"} for ell in _SPT_TEST_ELL]
    write("spt_test_cmb", _SPT_TEST, ("ell", "d_ell"), thinned)

    spectra, histories = read("loreli/spectra.csv"), read("loreli/histories.csv")
    marks = read("loreli/history_marks.csv")
    p_ee = read("loreli/p_ee_10842.csv", run="10842") + read("loreli/p_ee_11022.csv", run="11022")
    runs = [*spectra, *histories, *marks, _RUN_11022 | {"run": "11022"}]
    digitised = f"{_LORELI}. Model-digitised from plots"
    write("loreli_runs", _LORELI, ("run", *DOMAIN.names), runs)
    write(
        "loreli_spectra", f"{digitised}, but for run 12958", ("run", "ell", "d_ell", "err"), spectra
    )
    write("loreli_histories", _LORELI, ("run", "z", "x_hii"), histories)
    write("loreli_history_marks", _LORELI, ("run", "z_002", "z_050", "z_098"), marks)
    write("loreli_p_ee", digitised, ("run", "x_hii", "k", "log10_p_ee"), p_ee)
    write("loreli_grid_f_x", _LORELI, ("f_x",), read("loreli/grid_f_x.csv"))
    write(
        "loreli_grid_pairs",
        f"{_LORELI}. Half of the pairs are inferred from the others",
        ("log10_tau_sf", "log10_m_min"),
        read("loreli/grid_tau_sf_m_min.csv"),
    )
    write("loreli_snapshots", _LORELI, ("snapshot", "z"), read("loreli/snapshot_redshifts.csv"))
    write("paper_emulator_error", _LORELI, ("ell", "sigma_emu"), read("loreli/emulator_error.csv"))
    write(
        "foreground_residual", _FOREGROUNDS, ("ell", "d_ell"), read("noise/foreground_residual.csv")
    )

    def write_curves(name: str, credit: str, columns: tuple[str, ...], table: np.ndarray) -> None:
        rows = [dict(zip(columns, (f"{x:.6g}" for x in row), strict=True)) for row in table]
        write(name, credit, columns, rows)

    surveys = "ell", "spt3g", "spt4", "so_baseline", "so_goal", "s4_wide", "s4_deep"
    table = np.loadtxt(source / "noise/raghunathan23_mv_ilc_residuals.txt")
    write_curves("ilc_raghunathan", _RAGHUNATHAN, surveys, table)
    table = np.loadtxt(source / "noise/SO_LAT_Nell_T_atmv1_baseline_fsky0p4_ILC_CMB.txt")
    columns = "ell", *(f"deproj_{number}" for number in range(4))
    write_curves("ilc_simons", _SIMONS, columns, np.vstack([table[:-1:20], table[-1]]))
