"""Band powers in SACC files."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core.checks import choose, enforce, positive, within
from .._core.io import writing
from .._core.io.files import MAX_BYTES, PathLike, blaming, check_readable, naming
from ..errors import InputError, needing_extra
from ..observation.bandpowers import MAX_BANDS, Bandpowers
from ..observation.provenance import remembered
from ..observation.windows import Windows

FORMAT_VERSION = 1
_TYPES = ("cl_00", "cmb_temperature_cl")
_HDF5 = (".hdf5", ".h5")
_SUFFIXES = (".fits", ".sacc", *_HDF5)


class _InMemory(io.BytesIO):
    """SACC asks whether this exists as a path, and h5py then writes to it as a file."""

    def __fspath__(self) -> str:
        return ""


def _suffix(path: PathLike) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def _to_d_ell(quantity: Any, ell: Any) -> Any:
    return choose("quantity", quantity, {"C_ell": ell * (ell + 1) / (2 * np.pi), "D_ell": ell**0})


def write_sacc(path: PathLike, data: Bandpowers, *, quantity: str = "C_ell") -> None:
    """In µK², as HDF5 if `path` ends in .hdf5 or .h5, and otherwise as FITS. Either can add .gz.

    Args:
        quantity: SACC's convention is "C_ell", and mflike's "D_ell". Windows act on the same.
    """
    with needing_extra("sacc"):
        import sacc

    if data.is_stack:
        raise InputError("a SACC file holds one set of band powers: index this stack first")
    factor, window = _to_d_ell(quantity, data.ell), None
    if data.windows is not None:
        weights = data.windows.weights * _to_d_ell(quantity, data.windows.ell) / factor[:, None]
        window = sacc.BandpowerWindow(data.windows.ell, weights.T)
    file = sacc.Sacc()
    file.metadata |= {
        "jaxksz_format_version": FORMAT_VERSION,
        "jaxksz_quantity": quantity,
        "jaxksz_origin": ascii(data.origin),
        "jaxksz_mock": data.tag or "none",
    }
    file.add_tracer("Misc", "ksz", quantity="cmb_temperature")
    file.add_ell_cl(_TYPES[0], "ksz", "ksz", data.ell, data.d_ell / factor, window=window)
    file.add_covariance(data.covariance / np.outer(factor, factor))
    if _suffix(path) in _HDF5:
        file.save_hdf5(memory := _InMemory())
        content = memory.getvalue()
    else:
        with writing.naming_failure(path), tempfile.TemporaryDirectory() as folder:
            file.save_fits(f"{folder}/bands.fits")
            content = Path(folder, "bands.fits").read_bytes()
    writing.write("SACC file", (path, content))


def read_sacc(
    path: PathLike, *, quantity: str | None = None, tracers: Sequence[str] | None = None
) -> Bandpowers:
    """A temperature spectrum in µK² that holds the kSZ signal alone, with any windows.

    Args:
        quantity: "C_ell" or "D_ell". Both are in use, and only our own files say which they hold.
        tracers: the pair to take, if the file has several.
    """
    with needing_extra("sacc"):
        import sacc

    # SACC goes by a file's name before its content, and only its newer versions unpack one.
    with blaming(path), tempfile.TemporaryDirectory() as folder:
        size = check_readable(path).stat().st_size
        if size > MAX_BYTES or len(content := writing.first_bytes(path, MAX_BYTES + 1)) > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB")
        Path(folder, "unpacked").write_bytes(content)
        file = sacc.Sacc.load(f"{folder}/unpacked")
    with naming(path):
        return _band_powers(sacc, file, quantity, tracers, path)


def _band_powers(sacc: Any, file: Any, quantity: Any, tracers: Any, path: PathLike) -> Bandpowers:
    if int(file.metadata.get("jaxksz_format_version", 1)) > FORMAT_VERSION:
        raise InputError("its format version is newer than this jaxksz reads")
    if not (quantity := quantity or file.metadata.get("jaxksz_quantity")):
        raise InputError("it does not say if it holds C_ell or D_ell: give that as its quantity")
    if isinstance(tracers, str):
        tracers = [name.strip() for name in tracers.split(",")]
    kinds = [kind for kind in _TYPES if kind in file.get_data_types()]
    found = [(kind, pair) for kind in kinds for pair in file.get_tracer_combinations(kind)]
    chosen = [
        (kind, pair) for kind, pair in found if tracers is None or sorted(pair) == sorted(tracers)
    ]
    if len(chosen) != 1:
        listed = ", ".join(" x ".join(pair) for _, pair in found) or "none"
        raise InputError(f"choose one pair of tracers; its temperature spectra are {listed}")
    if not file.has_covariance():
        raise InputError("it has no covariance")
    rows = file.indices(*chosen[0])
    enforce([within("the number of bands", len(rows), 1, MAX_BANDS)])
    points = [file.data[row] for row in rows]
    ell = np.array([point.get_tag("ell") for point in points], float)
    enforce([positive("ell", ell)])
    factor = _to_d_ell(quantity, ell)
    d_ell = file.mean[rows] * factor
    covariance = file.covariance.get_block(rows) * np.outer(factor, factor)
    typical = np.median(np.hypot(d_ell, abs(covariance.diagonal()) ** 0.5))
    enforce([within("its typical D_ell", typical, 1e-3, 1e4, f"what {quantity} in uK^2 can give")])

    windows = None
    if any(point.get_tag("window") is not None for point in points):
        bands = [_window(sacc, point) for point in points]
        grid = np.unique(np.concatenate([own for own, _ in bands]))
        weights = np.zeros((len(bands), grid.size))
        for row, (own, values) in zip(weights, bands, strict=True):
            row[np.searchsorted(grid, own)] = values
        grid, weights = grid[grid > 0], weights[:, grid > 0]
        windows = Windows(grid, weights * factor[:, None] / _to_d_ell(quantity, grid))
    tag, source = (str(file.metadata.get(f"jaxksz_{name}", "")) for name in ("mock", "origin"))
    about = remembered(path, *(("", "") if tag == "none" else (tag, source)), d_ell)
    return Bandpowers(ell, d_ell, covariance=covariance, windows=windows, **about)


def _window(sacc: Any, point: Any) -> tuple[np.ndarray, np.ndarray]:
    window = point.get_tag("window")
    if type(window) is sacc.BandpowerWindow:
        return window.values, window.weight[:, point.get_tag("window_ind")]
    if type(window) is sacc.TopHatWindow:
        flat = Windows.top_hat([window.min, window.max])
        return flat.ell, flat.weights[0]
    if type(window) is sacc.Window:  # a shape, with no normalisation of its own
        weights = window.weight * np.gradient(window.values)
        return window.values, weights / weights.sum()
    raise InputError(f"a band's window is a {type(window).__name__}, which jaxksz cannot read")


def read_bands(
    path: Any, covariance: Any, windows: Any, quantity: Any, tracers: Any
) -> Bandpowers | None:
    """From a SACC file or a text table, by its suffix; or None, if there is no `path`."""
    is_sacc = path is not None and _suffix(path) in _SUFFIXES
    if (covariance or windows) and (is_sacc or path is None):
        raise InputError("a covariance file and a windows file go with a text table of band powers")
    if (quantity or tracers) and not is_sacc:
        raise InputError(
            f"a quantity and tracers go with a SACC file, which ends in {', '.join(_SUFFIXES)}"
        )
    if is_sacc:
        return read_sacc(path, quantity=quantity, tracers=tracers)
    return None if path is None else Bandpowers.read(path, covariance=covariance, windows=windows)
