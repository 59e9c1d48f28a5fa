"""Find which published data set a path holds, and read it."""

from pathlib import Path

import numpy as np

from ..._core.io.files import PathLike, naming
from ..._core.io.tables import Table
from ...errors import InputError
from . import mflike_sacc, spt, spt3g
from .spectra import Spectra

_PATTERNS = "spt_hiell_*.info", spt3g.FILE
_SACC, _ARCHIVES = (".fits", ".sacc", ".hdf5", ".h5"), (".gz", ".tar", ".tgz", ".whl", ".zip")
_DEPTH = 4  # of folders


def read_spectra(
    path: PathLike,
    *,
    covariance: PathLike | None = None,
    cmb: PathLike | None = None,
    ell_min: float | None = None,
    ell_max: float | None = None,
) -> Spectra:
    """A telescope's temperature spectra, as they are published, for `fit`.

    Args:
        path: a folder with SPT's high-ell release or with SPT-3G 2018 in candl's layout, or a SACC
            file in mflike's.
        covariance: the SACC file that has the covariance and the windows, if there are two.
        cmb: a table of ell and the lensed D_ell in µK², at which to hold the primary CMB. By
            default it is Planck 2018's, and its uncertainty is marginalised.
        ell_min, ell_max: the bands to keep. By default all; of a SACC file, 1000 to 8500.

    Example:
        fit(read_spectra("likelihood/"), measurements="planck-tau", key=key)
    """
    found = _main_file(Path(path))
    is_sacc = found.suffix.lower() in _SACC
    ends: tuple[float, float] = mflike_sacc.ELL_RANGE if is_sacc else (0, np.inf)
    ends = ell_min or ends[0], ell_max or ends[1]
    if is_sacc:
        spectra = mflike_sacc.read(found, None if covariance is None else Path(covariance), ends)
    elif covariance is not None:
        raise InputError("a file of the covariance goes with spectra in a SACC file")
    elif found.suffix == ".info":
        spectra = spt.read(found).between(*ends)
    else:
        spectra = spt3g.read(found, None if cmb is None else lambda ell: _held(cmb, ell)).between(
            *ends
        )
    if cmb is None:
        return spectra
    origin = f"{spectra.origin}; the primary CMB is held at {cmb}"
    if found.suffix == ".yaml":
        return spectra.with_changes(origin=origin)
    d_ell, errors = _held(cmb, spectra.ell)
    return spectra.with_changes(origin=origin, cmb=d_ell, cmb_errors=errors)


def _held(path: PathLike, ell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    table = Table(path, max_rows=100_000, max_mib=16)
    with naming(path):
        own, d_ell = table.multipoles(0), table.numbers(min(1, len(table.columns) - 1), "D_ell")
        if (np.diff(own) <= 0).any() or own[0] > ell[0] or own[-1] < ell[-1]:
            raise InputError(f"its multipoles must rise, from {ell[0]:g} to {ell[-1]:g} at least")
        if not 100 < np.interp(2000, own, d_ell) < 500:
            raise InputError("its second column must be the lensed TT D_ell, in uK^2")
    return np.interp(ell, own, d_ell), np.zeros((0, ell.size))


def _main_file(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.name.endswith("_index.yaml"):  # candl's list of the data set's variants
        return path.with_name(spt3g.FILE)
    if path.is_file():
        if path.suffix.lower() in _SACC or path.suffix in (".info", ".yaml"):
            return path
        if path.suffix.lower() in _ARCHIVES:
            raise InputError(f"{path} is an archive: unpack it, and name the folder")
        raise InputError(
            f"{path} is not a SACC file, which ends in {', '.join(_SACC)}, or a folder"
        )
    for depth in range(_DEPTH + 1):
        found = sorted(own for pattern in _PATTERNS for own in path.glob("*/" * depth + pattern))
        found = [own for own in found if own.parent.name != "tests"]  # candl's has that name too
        if len(found) > 1:
            raise InputError(
                f"{path} holds several data sets: name one of {', '.join(map(str, found))}"
            )
        if found:
            return found[0]
    raise InputError(
        f"{path} holds neither {' nor '.join(_PATTERNS)}; for a SACC file, name the file"
    )
