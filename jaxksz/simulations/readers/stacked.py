"""One HDF5 file a run, with each field stacked as (snapshot, x, y, z)."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..._core.io.files import blaming, naming
from ...errors import InputError
from ...physics.cosmology.rescaling import PLANCK, RANGES
from ...physics.cosmology.series import KM_PER_MPC
from ..boxes.fields import Hdf5Field
from ..boxes.run import MAX_SNAPSHOTS, Run, falling
from .source import choose_box, numbers_in, text_of

CUBES = ("density", "neutral_fraction")
_VELOCITIES = ("velocity_x", "velocity_y", "velocity_z")


def open_run(path: Path, box_mpc: Any, _: int | None) -> Run:
    with naming(path), blaming(path), h5py.File(path, "r") as file:
        datasets = {name.lower(): file[name] for name in file}
        attributes = {name.lower(): value for name, value in file.attrs.items()}
        z, notes = _redshifts(datasets), list[str]()
        moving = all(name in datasets for name in _VELOCITIES)
        for name in CUBES + _VELOCITIES * moving:
            shape = getattr(datasets.get(name), "shape", None)
            if shape is None:
                raise InputError(f"it has no dataset {name}")
            if len(shape) != 4 or shape[0] != z.size:
                raise InputError(
                    f"mismatched shapes: {name} is {shape}, not a cube for each of"
                    f" {z.size} redshifts"
                )
        cosmology = {name: attributes[name] for name in RANGES if name in attributes}
        needed = *PLANCK, "a_s" if "a_s" in cosmology else "sigma_8"
        if missing := [name for name in needed if name not in cosmology]:
            notes.append(f"the file has no {', '.join(missing)}, so Planck 2018's are used")

        def each(name: str, **conversion: Any) -> list[Hdf5Field]:
            return [Hdf5Field.of(datasets[name], i, **conversion) for i in range(z.size)]

        def velocity(index: int) -> list[Hdf5Field]:
            parts = (datasets[name] for name in _VELOCITIES)
            return [Hdf5Field.of(part, index, scale=_to_km_s(part, z[index])) for part in parts]

        return Run(
            path.stem,
            z=z,
            density=each("density", offset=1.0),
            x_hii=each("neutral_fraction", offset=1.0, scale=-1.0),
            velocity=[velocity(index) for index in range(z.size)] if moving else None,
            box_mpc=choose_box(_box(attributes, box_mpc), box_mpc, notes),
            parameters=_parameters(text_of(attributes.get("parameters_json", "{}"))),
            cosmology=cosmology,
            code=text_of(attributes.get("code", "an unnamed code")),
            notes=notes,
        )


def _redshifts(datasets: Mapping[str, Any]) -> np.ndarray:
    if "z" not in datasets:
        raise InputError("the redshifts are missing: it has no dataset z")
    if datasets["z"].size > MAX_SNAPSHOTS:
        raise InputError(f"it has more redshifts than the limit of {MAX_SNAPSHOTS}")
    z = np.asarray(datasets["z"][...], float)
    falling(z)
    return z


def _box(attributes: Mapping[str, Any], given: Any) -> Any:
    unit = text_of(attributes.get("box_len_units", "Mpc"))
    if re.fullmatch(r"(comoving |c)?Mpc( \(no h\))?", unit.strip(), re.I):
        return attributes.get("box_len_mpc")
    if given is None:
        raise InputError(f"its box is in {unit!r}, not Mpc with no h: give it with --box-mpc")
    return None


def _to_km_s(dataset: h5py.Dataset, z: float) -> float:
    unit = text_of(dataset.attrs.get("units", "comoving Mpc/s"))
    if re.match(r"comoving Mpc/s\b", unit, re.I):
        return KM_PER_MPC / (1 + z)
    if re.fullmatch(r"(proper )?(peculiar )?km/s", unit.strip(), re.I):
        return 1.0
    raise InputError(f"the velocities are in {unit!r}, not 'comoving Mpc/s' or 'km/s'")


def _parameters(text: str) -> dict[str, float]:
    """A flat mapping; or 21cmFAST's, which has a section for its astrophysics."""
    try:
        stored = json.loads(text)
        return numbers_in(stored.get("astro_params", stored))
    except ValueError, AttributeError:
        raise InputError("parameters_json is not a JSON object") from None
