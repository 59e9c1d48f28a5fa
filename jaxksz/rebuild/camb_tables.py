"""The Planck 2018 tables, and the emulator of the matter spectra around them, from CAMB."""

from pathlib import Path
from typing import Any

import camb
import numpy as np
from scipy.stats import qmc
from tqdm import tqdm

from .._core.io import files
from ..physics.cosmology.emulated import PLANCK18, RANGES, Cosmology, monomials
from ..physics.cosmology.series import K_MAX, K_MIN, Z_MAX, at_wavenumbers, series_variable
from ..physics.cosmology.tabulated import TabulatedCosmology
from ..physics.ksz import ELL_MAX

_SHARED = {
    "mnu": 0.06,
    "YHe": Cosmology.y_he,
    "TCMB": Cosmology.t_cmb,
    "tau": 0.0544,
    "halofit_version": "mead2020",
}
_METADATA = {"source": f"CAMB {camb.__version__}", "parameters": PLANCK18 | _SHARED}
_Z = np.expm1(np.linspace(0, np.log1p(Z_MAX), 120))
_RUNS, _MODES, _K_NODES = 128, 16, 512


def _parameters(point: dict[str, Any], **options: Any) -> Any:
    own = {name.replace("_", ""): value for name, value in point.items()}
    return camb.set_params(**own, **_SHARED, **options)


def _tabulated(point: dict[str, Any]) -> TabulatedCosmology:
    parameters = _parameters(point)
    parameters.set_matter_power(_Z[::-1], kmax=60, nonlinear=True, silent=True)
    return TabulatedCosmology.from_camb(camb.get_results(parameters))


def cosmology(folder: Path) -> None:
    planck = _tabulated(PLANCK18)
    tables = planck.expansion._asdict() | planck.spectra
    files.write(folder / "planck18.h5", "table", tables, _METADATA)


def spectra_emulator(folder: Path) -> None:
    """A cubic in the five parameters, for the leading modes of ln P less Planck's."""
    # Crowded towards the faces, where a polynomial would otherwise err most.
    cube = (1 - np.cos(np.pi * qmc.Sobol(len(RANGES), rng=0).random(_RUNS))) / 2
    low, high = np.array(list(RANGES.values())).T
    points = low * (high / low) ** cube
    k, planck = np.geomspace(K_MIN, K_MAX, _K_NODES), files.bundled_table("planck18")

    def shift(point: np.ndarray) -> np.ndarray:
        own = _tabulated(dict(zip(RANGES, point, strict=True))).spectra
        return at_wavenumbers(np.concatenate([own[name] - planck[name] for name in own]), k)

    shifts = np.array([shift(point) for point in tqdm(points, leave=False)])
    inputs = monomials(dict(zip(RANGES, points.T, strict=True)))
    fitted = np.tensordot(np.linalg.pinv(inputs), shifts, axes=1)
    # Modes are ranked by the spectra themselves, at the redshifts and wavenumbers that matter.
    powers = np.vander(series_variable(np.geomspace(1, 16, 6) - 1), shifts.shape[1] - 1)
    seen = np.concatenate([fitted[:, :1], powers @ fitted[:, 1:]], axis=1)
    seen = inputs @ seen[..., (k > 1e-3) & (k < 60)].reshape(len(seen), -1)
    weights = np.linalg.svd(seen, full_matrices=False)[0][:, :_MODES]
    modes = np.tensordot(weights.T @ inputs, fitted, axes=1).astype(np.float32)
    tables = {
        "coefficients": np.linalg.pinv(inputs) @ weights,
        "linear": modes[:, :1],
        "nonlinear": modes[:, 1:],
    }
    files.write(folder / "spectra_emulator.h5", "table", tables, _METADATA | {"ranges": RANGES})


def lensed_cmb(folder: Path) -> None:
    """With its change for one sigma of each thing that is uncertain."""
    ell = np.arange(10, ELL_MAX + 1, 10)

    def spectrum(**options: Any) -> np.ndarray:
        given = {name.replace("_", ""): x for name, x in PLANCK18.items()} | _SHARED | options
        given = {name: value for name, value in given.items() if value is not None}
        parameters = camb.set_params(**given, lmax=ELL_MAX + 2000, lens_potential_accuracy=8)
        return camb.get_results(parameters).get_lensed_scalar_cls(ELL_MAX, CMB_unit="muK")[ell, 0]

    d_ell, a_s = spectrum(), PLANCK18["A_s"]
    theta = camb.get_background(_parameters(PLANCK18)).cosmomc_theta()
    at_theta = {"H0": None, "cosmomc_theta": theta}
    # Planck 2018 VI, Table 2. These are the combinations that it measures most nearly apart.
    changes: list[dict[str, Any]] = [
        at_theta | {"ombh2": PLANCK18["ombh2"] + 0.00015},
        at_theta | {"omch2": PLANCK18["omch2"] + 0.0012},
        at_theta | {"cosmomc_theta": theta + 3.1e-6},
        {"ns": PLANCK18["n_s"] + 0.0042},
        {"As": a_s * (1 + 0.011 / 1.883)},
        {"tau": 0.0544 + 0.0073, "As": a_s * np.exp(2 * 0.0073)},
        # Feedback on the matter that lenses the CMB, and another fit to its clustering.
        {"halofit_version": "mead2020_feedback"},
        {"halofit_version": "takahashi"},
        # Twice Planck's error on the lensing, which is nearly all of the CMB past ell = 4000.
        {"Alens": 1.05},
    ]
    errors = np.array([spectrum(**change) - d_ell for change in tqdm(changes, leave=False)])
    arrays = {"ell": ell, "d_ell": d_ell, "errors": errors}
    files.write(folder / "lensed_cmb.h5", "table", arrays, _METADATA)
