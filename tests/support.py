import jax
import numpy as np

import jaxksz as jk

FIDUCIAL = {"f_x": 10, "r_hs": 0, "log10_tau_sf": 1.28, "log10_m_min": 8.53, "f_esc": 0.275}
INTERIOR = {"f_x": 1.5, "r_hs": 0.4, "log10_tau_sf": 1.45, "log10_m_min": 8.8, "f_esc": 0.2}
PARAMETRIC = {"z_mid": 7.0, "z_end": 5.5, "log10_alpha0": 3.7, "kappa": 0.1}
ELL = np.array([*range(1500, 6501, 500), 7500, 8500, 9500], dtype=float)


def toy_patchy(height, tilt, ell):
    return np.multiply.outer(height, np.ones(len(ell))) * (ell / 3000) ** np.expand_dims(tilt, -1)


def toy_catalogue(runs=400, **changes):
    """Closed forms: power-law spectra, and logistic histories centred on 7 + tilt."""
    rng = np.random.default_rng(0)
    height, tilt = 10 ** rng.uniform(-1, 0.5, runs), rng.uniform(-1, 0, runs)
    ell, z = np.geomspace(1000, 10000, 8), np.linspace(14, 3, 111)
    fields = {
        "name": "toy suite",
        "parameters": {"height": height, "tilt": tilt},
        "ell": ell,
        "patchy": toy_patchy(height, tilt, ell),
        "tau": 0.055 + 0.01 * tilt,
        "z": z,
        "x_hii": 1 / (1 + np.exp((z - 7 - tilt[:, None]) / 0.4)),
    }
    return jk.Catalogue(**fields | changes)


def assert_gradient_matches_differences(function, point, *, step=1e-5, rtol=1e-4):
    """Reverse mode against central differences, for each output and input."""
    point = np.asarray(point, float)
    compiled = jax.jit(function)
    jacobian = np.asarray(jax.jit(jax.jacrev(function))(point))
    steps = step * np.diag(np.maximum(abs(point), 0.1))
    differences = np.stack(
        [(compiled(point + h) - compiled(point - h)) / (2 * h.sum()) for h in steps], axis=-1
    )
    assert np.abs(jacobian).max() > 0
    scale = np.abs(differences).max(axis=-1, keepdims=True)
    np.testing.assert_array_less(
        abs(jacobian - differences), rtol * (abs(differences) + 0.01 * scale) + 1e-12
    )
