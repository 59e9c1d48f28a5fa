"""SPT-3G 2018's temperature spectra (Balkenhol et al. 2023), in candl's layout."""

from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist
import yaml

from ..._core.io.files import blaming, naming
from ...errors import InputError
from ...physics.emission import Passbands
from ...physics.foregrounds import (
    Emission,
    Foregrounds,
    FreePower,
    GeometricCorrelation,
    SourcePower,
    power_law,
)
from ..measurements import SOUTH_POLE
from . import release
from .primary import primary_cmb
from .spectra import Spectra, between_bands

FILE = "SPT3G_2018_TTTEEE.yaml"
_CHANNELS = "90", "150", "220"
_KELVIN_PER_GHZ = 6.62606957e-25 / 1.3806488e-23
_ROUNDED = {"kelvin_per_ghz": _KELVIN_PER_GHZ, "cmb_ghz": 2.72548 / _KELVIN_PER_GHZ}
_ABERRATION = 0.0004826
_POISSON = tuple(
    tuple("poisson_{}x{}".format(*sorted((a, b), key=int)) for b in _CHANNELS) for a in _CHANNELS
)
# Ours, and the data set's.
NAMES = {
    "tsz_3000": "TT_tSZ_Amp",
    "dust_clustered_3000": "TT_CIBClustering_Amp",
    "beta_clustered": "TT_CIBClustering_Beta",
    "xi": "TT_tSZ_CIB_Corr_Amp",
    "cirrus_80": "TT_GalCirrus_Amp",
    "alpha_cirrus": "TT_GalCirrus_Alpha",
    "beta_cirrus": "TT_GalCirrus_Beta",
} | {name: f"TT_{name.capitalize()}" for row in _POISSON for name in row}


def read(path: Path, cmb: Any = None) -> Spectra:
    """`cmb` gives D_ell and its errors at some multipoles, in place of `primary_cmb`."""
    folder, about = path.parent, _yaml(path)
    with blaming(path):
        listed: list[Any] = [
            (*name.split(), int(n)) for own in about["spectra_info"] for name, n in own.items()
        ]
        rows = np.flatnonzero(
            np.repeat([kind == "TT" for kind, _, _ in listed], [n for *_, n in listed])
        )
        total, kept = (
            sum(n for *_, n in listed),
            [(pair, n) for kind, pair, n in listed if kind == "TT"],
        )
        pairs = np.array(
            [[_CHANNELS.index(c) for c in pair.split("x")] for pair, n in kept for _ in range(n)]
        )
        priors = {str(own["par_names"]): own for own in about["priors"]}
        (calibration,) = (
            own
            for name, own in priors.items()
            if name.startswith("['Tcal90', 'Tcal150', 'Tcal220'")
        )
        files = {key: folder / about[key] for key in about if key.endswith(("_file", "_folder"))}
        tables = [
            release.numbers(
                files["window_functions_folder"] / f"TT_{pair}_window_functions.txt", (None, n + 1)
            )
            for pair, n in kept
        ]
        ell = tables[0][:, 0]
        covariance, beams = (
            release.numbers(files[key], (total, total))[np.ix_(rows, rows)]
            for key in ("covariance_file", "beam_correlation_file")
        )
        primary, errors = (cmb or primary_cmb)(ell)
        seen, unknown = _as_observed(ell, primary, errors, priors["Kappa"]["prior_std"])
        spectra = Spectra(
            release.numbers(files["band_power_file"], (total,))[rows],
            covariance,
            _CHANNELS,
            pairs,
            ell,
            np.hstack([table[:, 1:] for table in tables]).T,
            _foregrounds(folder, folder / about["effective_frequencies"], priors),
            seen,
            unknown,
            beams,
            between_bands(
                release.numbers(folder / calibration["prior_covariance"], (6, 6))[:3, :3], pairs
            ),
            release.template(folder, f"foreground_templates/{release.KSZ_TEMPLATE}"),
            origin=f"SPT-3G 2018's TT, Balkenhol et al. 2023, in {folder}",
            observed=SOUTH_POLE,
        )
    with naming(folder):
        return spectra.checked()


def _yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(release.content(path))
    except yaml.YAMLError:
        raise InputError(f"{path} is damaged: it is not YAML") from None


def _as_observed(ell: np.ndarray, cmb: np.ndarray, errors: np.ndarray, kappa: float) -> Any:
    """The CMB with our motion's aberration, and one more error for large-scale lensing."""
    stretch = ell**2 * (ell + 1) * np.gradient(cmb / (ell * (ell + 1)), ell)
    return cmb + _ABERRATION * stretch, np.vstack([errors, -kappa * (stretch + 2 * cmb)])


def _foregrounds(folder: Path, frequencies: Path, given: dict[str, Any]) -> Foregrounds:
    with blaming(frequencies):
        table = _yaml(frequencies)
        dusty, thermal, cirrus = (
            Passbands.at([table[kind][int(channel)] for channel in _CHANNELS], **_ROUNDED)
            for kind in ("CIB", "tSZ", "cirrus")
        )
    shaw = release.template(
        folder, "foreground_templates/dl_shaw_tsz_s10_153ghz_norm1_fake25000.txt"
    )
    tsz = SourcePower("tsz_3000", Emission(thermal, "tsz", 143.0), shaw)
    dust = SourcePower(
        "dust_clustered_3000",
        Emission(dusty, "dust", 150.0, ("beta_clustered", 25.0)),
        power_law(0.8),
    )
    galactic = Emission(cirrus, "dust", 150.0, ("beta_cirrus", 19.6))
    parts = {
        "Poisson sources": FreePower(_POISSON, power_law(2)),
        "clustered dust": dust,
        "tSZ": tsz,
        "tSZ x dust": GeometricCorrelation("xi", tsz, (dust,), np.ones_like),
        "cirrus": SourcePower("cirrus_80", galactic, power_law(2, 80), ("alpha_cirrus",), pivot=80),
    }
    typical, priors = {}, {}
    for name, theirs in NAMES.items():
        mean, sigma = (float(given[theirs][key]) for key in ("central_value", "prior_std"))
        typical[name], priors[name] = mean, dist.Normal(mean, sigma, validate_args=False)
        if name in ("tsz_3000", "dust_clustered_3000"):  # their roots are taken
            priors[name] = dist.TruncatedNormal(mean, sigma, low=0.0, validate_args=False)
    return Foregrounds(parts, priors, typical)  # type: ignore[arg-type]
