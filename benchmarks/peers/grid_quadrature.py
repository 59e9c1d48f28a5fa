"""The patchy spectrum on the field's usual grid: 91 redshifts, 131 wavenumbers and 50 angles."""

import numpy as np
from scipy.integrate import simpson

from tests.references import quadrature

LN_K = np.linspace(np.log(1e-5), np.log(10**1.5), 131)
THETA = np.linspace(1e-4, np.pi - 1e-4, 50)


def patchy(cosmology, ell, z_mid, z_end, log10_alpha0, kappa, *, tuned):
    """Vectorised over the whole grid, a multipole at a time.

    Plainly, the matter spectra come from CAMB's kind of two-dimensional spline. With `tuned` they
    are tabulated once for each redshift, and looked up by index arithmetic.
    """
    z = np.linspace(z_end, 19.9, 91)
    x_hii, p_ee = quadrature.power_law(z_mid, z_end), quadrature.gorce(log10_alpha0, kappa)
    x = x_hii(z)[:, None, None]
    spectra = _tables(cosmology, z) if tuned else _splines(cosmology, z)
    weight = quadrature.line_of_sight_weight(cosmology, x_hii, z)
    p, mu = np.exp(LN_K)[:, None], np.cos(THETA)
    linear_p, nonlinear_p = spectra(np.broadcast_to(p, (z.size, *p.shape)))
    bias_p = np.sqrt(p_ee(p, x, nonlinear_p) / nonlinear_p)
    measure = p**3 * linear_p * np.sin(THETA) ** 3 / (4 * np.pi**2)
    rule = np.outer(simpson(np.eye(LN_K.size), LN_K), simpson(np.eye(THETA.size), THETA))

    integrals = []
    for k in ell[:, None, None, None] / cosmology.distance(z)[:, None, None]:
        q = np.sqrt(k**2 + p**2 - 2 * k * p * mu)
        linear_q, nonlinear_q = spectra(q)
        electrons = p_ee(q, x, nonlinear_q)
        bracket = electrons / p**2 - bias_p * np.sqrt(electrons / nonlinear_q) * linear_q / q**2
        integrals.append(simpson(weight * np.tensordot(measure * bracket, rule), z))
    return quadrature.to_d_ell(ell, np.array(integrals))


def _splines(cosmology, z):
    def spectra(k):
        at = np.broadcast_to(z[:, None, None], k.shape), np.log(k)
        return np.exp(cosmology.linear.ev(*at)), np.exp(cosmology.nonlinear.ev(*at))

    return spectra


def _tables(cosmology, z):
    ln_k = np.linspace(-13, 4, 2048)
    tables = [np.exp(spline(z, ln_k)) for spline in (cosmology.linear, cosmology.nonlinear)]
    rows = np.arange(z.size)[:, None, None] * ln_k.size

    def spectra(k):
        nearest = np.maximum((np.log(k) - ln_k[0]) / (ln_k[1] - ln_k[0]) + 0.5, 0).astype(int)
        return [table.take(rows + nearest) for table in tables]

    return spectra
