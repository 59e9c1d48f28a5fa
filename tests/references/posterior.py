"""The posterior by brute force on a grid, from the emulator's public outputs alone."""

import numpy as np

import jaxksz as jk
from jaxksz.observation.curves import published_emulator_error


def late_covariance(ell, template="gorce", amplitude=2.9):
    """Of the late signal's shape, as the manual states it."""
    x, late = np.log(np.asarray(ell) / 3000), amplitude * jk.late_template(ell, template)
    powers = sum(s**2 * np.outer(x, x) ** n for n, s in enumerate([0.16, 0.055, 0.035, 0.012], 1))
    knots = np.arange(-3.5, 2.05, 0.1)
    hats = np.array([np.interp(x, knots, 0.0025 * row) for row in np.diag(abs(knots) > 0.01)])
    return np.outer(late, late) * (powers + hats.T @ hats)


def model_covariance(model, patchy, ell):
    return np.outer(patchy, patchy) * model.fractional_covariance(ell) + late_covariance(ell)


def moments(data, setup, *, a_hksz_grid, nodes=24, tau_sf_bounds=(0, 3)):
    """Each parameter's mean and standard deviation, with f_x and r_hs at the truth."""
    t, w = np.polynomial.legendre.leggauss(nodes)
    m, s, f = (x.ravel() for x in np.meshgrid(*[(t + 1) / 2] * 3, indexing="ij"))
    m_min, f_esc = 8 + 1.6 * m, 0.05 + 0.45 * f
    low = np.maximum(4.54 - 0.383 * m_min, tau_sf_bounds[0])
    high = np.minimum(5.09 - 0.383 * m_min, tau_sf_bounds[1])
    volume = np.einsum("i,j,k->ijk", w, w, w).ravel() * np.maximum(high - low, 0)
    point = {"log10_tau_sf": low + (high - low) * s, "log10_m_min": m_min, "f_esc": f_esc}
    point, volume = {name: x[volume > 0] for name, x in point.items()}, volume[volume > 0]

    emulator = jk.Emulator.load()
    held = {name: data.truth[name] for name in ("f_x", "r_hs")}
    prediction = emulator(point | held, data.ell)
    patchy = np.asarray(prediction.patchy, float)
    outer = patchy[:, :, None] * patchy[:, None]
    if setup == "paper":
        noise = data.covariance + np.diag(published_emulator_error(data.ell) ** 2)
        covariance, scatter = noise + 0.038**2 * outer, np.zeros(3)
    else:
        covariance = data.covariance + outer * emulator.fractional_covariance(data.ell)
        covariance = covariance + late_covariance(data.ell)
        scatter = np.diag(emulator.error.derived)
    residual = (data.d_ell - patchy)[:, :, None] - np.outer(jk.late_template(data.ell), a_hksz_grid)
    solved = np.linalg.solve(covariance, residual)
    log_p = -(np.sum(residual * solved, axis=1) + np.linalg.slogdet(covariance)[1][:, None]) / 2
    weights = np.exp(log_p - log_p.max()) * volume[:, None]
    weights /= weights.sum()

    # Each entry is a value on the grid, and the variance around it.
    values = {name: (x[:, None], 0) for name, x in point.items()} | {"a_hksz": (a_hksz_grid, 0)}
    for name, variance in zip(("tau", "z_mid", "duration"), scatter, strict=True):
        mean = np.asarray(getattr(prediction, name), float)[:, None] * np.exp(variance / 2)
        values[name] = mean, mean**2 * np.expm1(variance)
    if setup == "paper":
        information = 0.038**-2 + np.sum(patchy * np.linalg.solve(noise, patchy.T).T, axis=1)
        pull = np.einsum("gi,gia->ga", np.linalg.solve(noise, patchy.T).T, residual)
        values["a_bias"] = 1 + pull / information[:, None], 1 / information[:, None]
    means = {name: np.sum(weights * x) for name, (x, _) in values.items()}
    return {
        name: (means[name], np.sqrt(np.sum(weights * ((x - means[name]) ** 2 + variance))))
        for name, (x, variance) in values.items()
    }
