"""SPT-SZ and SPTpol's high-ell release (Reichardt et al. 2021), with its own foreground model."""

import dataclasses
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist
from scipy.interpolate import CubicSpline

from ..._core.io.files import blaming, bundled_figures, naming
from ...errors import InputError
from ...physics.emission import Passbands
from ...physics.foregrounds import (
    Emission,
    Foregrounds,
    GeometricCorrelation,
    SourcePower,
    power_law,
)
from ..bandpowers import check_covariance
from ..measurements import SOUTH_POLE
from . import release
from .primary import primary_cmb
from .spectra import Spectra, between_bands

_CALIBRATION = 1e-6 * np.array(
    [
        [11.105131, 3.5551351, 1.1602891],
        [3.5551351, 3.4153547, 2.1348018],
        [1.1602891, 2.1348018, 17.536],
    ]
)
_ROUNDED = {"kelvin_per_ghz": 0.04799237, "cmb_ghz": 56.78}
# The cirrus D_3000 in µK² and its error, at these frequencies.
_CIRRUS = np.array([[97.9, 153.44, 219.67], [0.16, 0.21, 2.19], [0.06, 0.06, 0.7]])
# What xgarrido/spt_likelihoods asserts of the real files, and where.
PUBLISHED_VALUE = 1267.524707
_TEST_POINT = {
    **{"tsz_3000": 3.5, "dust_poisson_3000": 8.6, "beta_poisson": 1.5, "dust_one_halo_3000": 3.4},
    **{"dust_two_halo_3000": 1.0, "beta_clustered": 0.5, "radio_3000": 1.0, "alpha_radio": -0.7},
    **{"xi": 0.07, "cirrus_3000": 2.19, "frequency_shift": 0.0},
}
_TEST_KSZ = 3.9


def read(info: Path) -> Spectra:
    with blaming(info):
        given = np.array(release.content(info).split(), float)
    given = release.shaped(given, (33,), info)
    count, counts, (first, last) = int(given[0]), given[2:8].astype(int), given[13:15].astype(int)
    if given[1] != 3 or counts.min() < 0 or counts.sum() != count or not 2 <= first < last:
        raise InputError(f"{info} is damaged: its counts of channels and bands do not agree")
    if (given[30:] != 1).any():
        raise InputError(f"{info} scales its spectra by prefactors, which jaxksz does not follow")

    def binary(suffix: str, rows: int, columns: int, skipped: int = 0) -> np.ndarray:
        path = info.with_name(info.stem + suffix)
        if len(content := release.content(path)) != (size := skipped + 8 * rows * columns):
            raise InputError(f"{path} is damaged: it has {len(content)} bytes, not {size}")
        if np.frombuffer(content[:skipped], "<i4").tolist() not in ([], [first, last]):
            raise InputError(f"{path} is damaged: its multipoles are not those of {info.name}")
        return release.shaped(
            np.frombuffer(content[skipped:], "<f8").reshape(rows, -1), (rows, columns), path
        )

    ell = np.arange(first, last + 1.0)
    pairs = np.repeat(list(combinations_with_replacement(range(3), 2)), counts, axis=0)
    d_ell = release.numbers(info.with_suffix(".bp_file"), (count, 2))[:, 1]
    with naming(info.with_name(f"{info.stem}_cov.bin")):
        check_covariance(covariance := binary("_cov.bin", count, count))
    spectra = Spectra(
        d_ell,
        covariance,
        ("95", "150", "220"),
        pairs,
        ell,
        binary("_window.bin", count, ell.size, skipped=8),
        _foregrounds(info.parent, given[8:13], given[15:30].reshape(3, 5)),
        *primary_cmb(ell),
        binary("_beamerr.bin", count, count),
        between_bands(_CALIBRATION, pairs),
        release.template(info.parent, f"ptsrc/{release.KSZ_TEMPLATE}"),
        origin="",
        observed=SOUTH_POLE,
    )
    with naming(info.parent):
        found = value_at_test_point(spectra.checked())
    check = (
        f"-2 ln L at the test point is {found:.1f}, and the published value {PUBLISHED_VALUE:.1f}"
    )
    if abs(found - PUBLISHED_VALUE) < 1:
        origin = f"SPT-SZ and SPTpol, Reichardt et al. 2021, in {info.parent} ({check})"
    else:
        origin = f"NOT SPT'S PUBLISHED DATA, though {info.parent} has their layout ({check})"
    return dataclasses.replace(spectra, origin=origin)


def _shape(folder: Path, name: str) -> release.Shape:
    return release.template(folder, f"ptsrc/dl_{name}25000.txt")


def _foregrounds(folder: Path, pivots: np.ndarray, frequencies: np.ndarray) -> Foregrounds:
    """The columns are for clustered dust, Poisson dust, radio, the kSZ and the tSZ."""

    def emission(
        column: int, law: str, *arguments: str | float, pivot: float | None = None
    ) -> Emission:
        passbands = Passbands.at(frequencies[:, column], **_ROUNDED)
        return Emission(passbands, law, pivot or pivots[column], arguments, ("frequency_shift",))

    clustered = emission(0, "dust", "beta_clustered", 25.0)
    dusty = emission(1, "dust", "beta_poisson", "kelvin_poisson")
    dust = {
        "Poisson dust": SourcePower(
            "dust_poisson_3000", dusty, power_law(2), scatter="beta_variance"
        ),
        "one-halo dust": SourcePower(
            "dust_one_halo_3000", clustered, _shape(folder, "cib_1halo_norm1_")
        ),
        "two-halo dust": SourcePower(
            "dust_two_halo_3000", clustered, _shape(folder, "cib_2halo_norm1_")
        ),
    }
    tsz = SourcePower(
        "tsz_3000", emission(4, "tsz"), _shape(folder, "shaw_tsz_s10_153ghz_norm1_fake")
    )
    parts: Any = dust | {
        "tSZ": tsz,
        "tSZ x dust": GeometricCorrelation("xi", tsz, tuple(dust.values()), _correlation_shape),
        "radio": SourcePower("radio_3000", emission(2, "radio", "alpha_radio"), power_law(2)),
        "cirrus": SourcePower(
            "cirrus_3000", emission(0, "dust", 1.5, 25.0, pivot=220.0), _cirrus_shape
        ),
    }
    ranges = {name: (0, 40) for name in _TEST_POINT if name.endswith("_3000")}
    ranges |= {
        "beta_poisson": (0, 6),
        "beta_clustered": (0, 6),
        "alpha_radio": (-10, 1),
        "xi": (-1, 1),
    }
    priors = {
        name: dist.Uniform(*np.array(ends, float), validate_args=False)
        for name, ends in ranges.items()
    }
    # Three Gaussians in one amplitude make one.
    slopes, data = _cirrus_per_sigma()
    cirrus = slopes @ data / (slopes @ slopes), (slopes @ slopes) ** -0.5
    priors["cirrus_3000"] = dist.TruncatedNormal(*cirrus, low=0.0, validate_args=False)
    priors["frequency_shift"] = dist.Normal(0.0, 0.3, validate_args=False)
    held = {"kelvin_poisson": 25.0, "beta_variance": 0.1}
    return Foregrounds(parts, priors, _TEST_POINT | {"beta_clustered": 2.0} | held)


def _correlation_shape(ell: np.ndarray) -> np.ndarray:
    return np.polyval([-0.0703, 0.612, 0.458], ell / 3000)


def _cirrus_shape(ell: np.ndarray) -> np.ndarray:
    return (ell >= 200) * (ell / 3000) ** -1.2


def _cirrus_per_sigma() -> tuple[np.ndarray, np.ndarray]:
    """A unit amplitude's power at the three frequencies of the prior, and the power seen there."""
    frequencies, power, sigma = _CIRRUS
    return Passbands.at(frequencies, **_ROUNDED).dust(
        frequencies, 220.0, 1.5, 25.0
    ) ** 2 / sigma, power / sigma


def value_at_test_point(spectra: Spectra) -> float:
    """-2 ln L with the public test's own CMB. Of its priors, only the cirrus adds anything."""
    table, (slopes, data) = bundled_figures("spt_test_cmb"), _cirrus_per_sigma()
    cmb = CubicSpline(table["ell"], table["d_ell"])(spectra.ell.clip(*table["ell"][[0, -1]]))
    ksz = _TEST_KSZ * spectra.ksz_template(spectra.ell)
    found = dataclasses.replace(spectra, cmb=cmb).minus_2_log_likelihood(_TEST_POINT, ksz)
    return found + np.sum((_TEST_POINT["cirrus_3000"] * slopes - data) ** 2)
