"""The files of a published data set. Each that is missing or damaged is named."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.io.files import MAX_BYTES, blaming, check_readable
from ...errors import InputError
from ...physics.foregrounds import Shape
from .spectra import tabulated

KSZ_TEMPLATE = "dl_ksz_CSFplusPATCHY_13sep2011_norm1_fake25000.txt"


def content(path: Path) -> bytes:
    if check_readable(path).stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB")
    with blaming(path):
        return path.read_bytes()


def numbers(path: Path, shape: tuple[int | None, ...]) -> np.ndarray:
    """From text. None in `shape` allows any length."""
    with blaming(path), warnings.catch_warnings(action="ignore"):  # of an empty file
        found = np.loadtxt(content(path).decode("utf-8-sig").splitlines(), ndmin=len(shape))  # type: ignore[call-overload]
    return shaped(found, shape, path)


def shaped(found: np.ndarray, shape: tuple[int | None, ...], path: Path) -> np.ndarray:
    wanted = tuple(
        own if size is None else size for own, size in zip(found.shape, shape, strict=False)
    )
    if found.shape != wanted or not found.size:
        raise InputError(f"{path} is damaged: its numbers have shape {found.shape}, not {wanted}")
    if not np.isfinite(found).all():
        raise InputError(f"{path} is damaged: it holds NaN or infinity")
    return found


def beside(folder: Path, relative: Any) -> Path:
    """Releases keep their templates up to three folders above their data."""
    places = [own / relative for own in (folder, *folder.resolve().parents[:3])]
    if (found := next((place for place in places if place.exists()), None)) is None:
        raise InputError(f"{relative} is missing: it belongs in {folder} or a folder above it")
    return found


def template(folder: Path, relative: Any) -> Shape:
    path = beside(folder, relative)
    return tabulated(*numbers(path, (None, 2)).T, path)  # type: ignore[call-arg]
