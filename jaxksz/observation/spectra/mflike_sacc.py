"""mflike's SACC files (ACT DR6, the Simons Observatory), with fgspectra's foreground model."""

from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist

from ..._core.io.files import blaming, check_readable, naming
from ...errors import InputError, needing_extra
from ...physics.emission import Passbands
from ...physics.foregrounds import (
    Emission,
    Foregrounds,
    Shape,
    SourcePower,
    TemplateCorrelation,
    power_law,
)
from . import release
from .primary import primary_cmb
from .spectra import Spectra, between_bands

# The files hold bands that their authors do not use. These cuts are within all of ACT DR6's.
ELL_RANGE = 1000, 8500
# The files state neither. Of each channel's map, and in GHz.
CALIBRATION_ERROR, FREQUENCY_ERROR = 0.01, 1.5
_TYPE = "cl_00"
# Each parameter's typical value, and the ends of its flat prior.
_PARAMETERS = {
    "tsz_3000": (3.3, 0, 10),
    "tsz_tilt": (0, -5, 5),
    "dust_poisson_3000": (7, 0, 50),
    "beta_poisson": (2, 0, 5),
    "dust_clustered_3000": (4, 0, 50),
    "beta_clustered": (2, 0, 5),
    "xi": (0.1, 0, 0.2),
    "radio_3000": (3, 0, 50),
    "alpha_radio": (-0.7, -1.6, 0.5),
    "cirrus_500": (5, 0, 50),
}


def read(path: Path, covariance: Path | None, ell_range: tuple[float, float]) -> Spectra:
    """`covariance` is a second file that has the covariance and the windows, if this has not."""
    with needing_extra("mflike"):
        import fgspectra
        import sacc

    files = []
    for own in [path] if covariance is None else [path, covariance]:
        with blaming(own):
            files.append(sacc.Sacc.load(str(check_readable(own))))
    with blaming(path), naming(path):
        return _spectra(
            files[0], files[-1], Path(fgspectra.__file__).with_name("data"), path, ell_range
        ).checked()


def _spectra(data: Any, errors: Any, templates: Path, path: Path, ell_range: Any) -> Spectra:
    if _TYPE not in data.get_data_types():
        raise InputError("it has no temperature spectra")
    if not errors.has_covariance():
        raise InputError("it has no covariance: name the file that has it, as its covariance")
    cuts = {"ell__gt": ell_range[0], "ell__lt": ell_range[1]}
    # A pair that is stored in both orders is one spectrum.
    found = {frozenset(pair): pair for pair in reversed(data.get_tracer_combinations(_TYPE))}
    found = {
        pair: rows
        for pair in reversed(found.values())
        if (rows := data.indices(_TYPE, pair, **cuts)).size
    }
    if not found:
        raise InputError("no band has its ell from {:g} to {:g}".format(*ell_range))
    names = list(dict.fromkeys(name for pair in found for name in pair))
    if len(names) < 2 or not all(hasattr(data.tracers[name], "bandpass") for name in names):
        raise InputError(
            "it needs two or more channels, each with a passband, as mflike's files have"
        )
    other = [errors.indices(_TYPE, pair, **cuts) for pair in found]
    if [*map(len, other)] != [*map(len, found.values())]:
        raise InputError("the file of its covariance has other bands")
    windows = [errors.get_bandpower_windows(rows) for rows in other]
    if any(own is None or not np.array_equal(own.values, windows[0].values) for own in windows):
        raise InputError("its bands need windows, all at the same multipoles")
    weights = np.vstack([own.weight.T for own in windows])
    used = weights.any(axis=0) & (windows[0].values >= 2)
    ell = np.asarray(windows[0].values, float)[used]
    pairs = np.array(
        [[names.index(name) for name in pair] for pair, rows in found.items() for _ in rows]
    )
    channels = tuple(name.removesuffix("_s0") for name in names)
    return Spectra(
        data.mean[np.concatenate([*found.values()])],
        errors.covariance.get_block(np.concatenate(other)),
        channels,
        pairs,
        ell,
        weights[:, used],
        _foregrounds(_passbands([data.tracers[name] for name in names]), channels, templates),
        *primary_cmb(ell),
        np.zeros((len(pairs),) * 2),
        between_bands(CALIBRATION_ERROR**2 * np.eye(len(names)), pairs),
        release.template(templates, "cl_ksz_bat.dat"),
        origin=f"the file {path}, with errors of {CALIBRATION_ERROR:.0%} in each calibration and"
        f" {FREQUENCY_ERROR:g} GHz in each frequency",
    )


def _passbands(tracers: list[Any]) -> Passbands:
    """A beam that is given for each frequency, as ACT DR6's are, weights the passband."""
    curves = [
        (np.asarray(own.nu, float), np.asarray(own.bandpass, float)[:, None]) for own in tracers
    ]
    if not all(np.shape(own.beam) == (np.size(own.ell), np.size(own.nu)) for own in tracers):
        return Passbands.through(curves)
    ell = np.geomspace(100, min(np.max(own.ell) for own in tracers), 1024)
    beams = [
        np.array([np.interp(ell, own.ell, row / row[0]) for row in np.transpose(own.beam)])
        for own in tracers
    ]
    return Passbands.through(
        [(nu, own * beam) for (nu, own), beam in zip(curves, beams, strict=True)], ell
    )


def _foregrounds(passbands: Passbands, channels: tuple[str, ...], folder: Path) -> Foregrounds:
    shifts = tuple(f"frequency_shift_{name}" for name in channels)

    def emission(law: str, *arguments: str | float) -> Emission:
        return Emission(passbands, law, 150.0, arguments, shifts)

    def shape(name: str) -> Shape:
        return release.template(folder, f"cl_{name}.dat")

    def poisson(ell: np.ndarray) -> np.ndarray:
        return ell * (ell + 1) / (3000 * 3001)

    tsz = SourcePower("tsz_3000", emission("tsz"), shape("tsz_150_bat"), ("tsz_tilt",))
    dust = SourcePower(
        "dust_clustered_3000", emission("dust", "beta_clustered", 9.7), shape("cib_Choi2020")
    )
    parts = {
        "tSZ": tsz,
        "Poisson dust": SourcePower(
            "dust_poisson_3000", emission("dust", "beta_poisson", 9.7), poisson
        ),
        "clustered dust": dust,
        "tSZ x dust": TemplateCorrelation("xi", tsz, dust, shape("sz_x_cib")),
        "radio": SourcePower("radio_3000", emission("radio", "alpha_radio"), poisson),
        "cirrus": SourcePower("cirrus_500", emission("dust", 1.5, 19.6), power_law(-0.6, 500)),
    }
    priors = {
        name: dist.Uniform(*np.array(own[1:], float), validate_args=False)
        for name, own in _PARAMETERS.items()
    }
    typical = {name: float(own[0]) for name, own in _PARAMETERS.items()} | dict.fromkeys(
        shifts, 0.0
    )
    return Foregrounds(parts, priors, typical, dict.fromkeys(shifts, FREQUENCY_ERROR))  # type: ignore[arg-type]
