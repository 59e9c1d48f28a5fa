"""A SACC file in mflike's layout, with wide passbands and made-up spectra."""

import dataclasses
from itertools import combinations_with_replacement

import numpy as np

import jaxksz as jk

CHANNELS = {"LAT_93": 93, "LAT_145": 145, "LAT_225": 225}


def write(path, d_ell, covariance, edges, *, chromatic=False):
    import sacc

    file, ell = sacc.Sacc(), np.arange(2, 9001)
    for name, centre in CHANNELS.items():
        nu = centre * np.linspace(0.8, 1.2, 61)
        passband = np.exp(-(((nu / centre - 1) / 0.12) ** 4))
        width = np.radians(200 / nu / 60 if chromatic else np.array(200 / centre / 60)) / 2.355
        every = np.arange(0, 9002)
        beam = np.exp(-np.multiply.outer(every**2, width**2) / 2)
        for spin in 0, 2:
            quantity = "cmb_polarization" if spin else "cmb_temperature"
            file.add_tracer(
                "NuMap",
                f"{name}_s{spin}",
                quantity=quantity,
                spin=spin,
                nu=nu,
                bandpass=passband,
                ell=every,
                beam=beam,
            )
    weights = np.searchsorted(edges, ell, "right")[:, None] == np.arange(1, len(edges))
    window = sacc.BandpowerWindow(ell, weights / weights.sum(axis=0))
    pairs = combinations_with_replacement(CHANNELS, 2)
    for (first, second), own in zip(pairs, np.reshape(d_ell, (6, -1)), strict=True):
        centres = (edges[1:] + edges[:-1]) / 2
        file.add_ell_cl("cl_00", f"{first}_s0", f"{second}_s0", centres, own, window=window)
    file.add_covariance(covariance)
    file.save_fits(str(path), overwrite=True)
    return path


EDGES = np.arange(1000.0, 8501, 250)
VALUES = {
    "tsz_3000": ("a_tSZ", 3.5),
    "tsz_tilt": ("alpha_tSZ", -0.4),
    "dust_poisson_3000": ("a_p", 6.9),
    "beta_poisson": ("beta_p", 2.1),
    "dust_clustered_3000": ("a_c", 4.9),
    "beta_clustered": ("beta_c", 2.2),
    "xi": ("xi", 0.1),
    "radio_3000": ("a_s", 3.1),
    "cirrus_500": ("a_gtt", 2.8),
} | {f"frequency_shift_{name}": (f"bandint_shift_{name}", 0.7) for name in CHANNELS}
OURS = {name: value for name, (_, value) in VALUES.items()} | {"alpha_radio": -0.6}


def mock_file(path, *, chromatic=False):
    """With the Simons Observatory's noise, and a kSZ D_3000 of 2."""
    survey = jk.Survey.named("so-lat")
    covariance = dataclasses.replace(survey, channels=survey.channels[:3]).spectra(EDGES).covariance
    blank = jk.read_spectra(write(path, np.ones(180), covariance, EDGES, chromatic=chromatic))
    exact = blank.predicted(OURS, 2 * blank.ksz_template(blank.ell))
    noisy = np.random.default_rng(0).multivariate_normal(exact, covariance, method="cholesky")
    return write(path, noisy, covariance, EDGES, chromatic=chromatic)
