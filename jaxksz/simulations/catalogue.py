"""A suite of runs: their parameters, spectra and histories."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import files
from ..checks import Rule, enforce, finite, positive, within
from ..errors import InputError
from .domain import Domain
from .model_error import ModelError
from .prediction import DERIVED

_RESERVED = (
    *DERIVED,
    *("a_hksz", "a_bias", "log_likelihood", "chi_squared"),
    *("band_powers", "patchy", "derived_error", "strip_width"),
)
_ARRAYS = ("ell", "patchy", "tau", "z", "x_hii")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Catalogue:
    """One row a run, for any named parameters.

    Attributes:
        name: what the runs are. Every emulator, prediction and fit that rests on them repeats it.
        parameters: each parameter's value in each run.
        ell: at least four rising multipoles.
        patchy: D_ell in µK², of shape (run, ell).
        tau: each run's optical depth.
        z: the histories' redshifts, of shape (z,) or (run, z).
        x_hii: of shape (run, z). NaN pads a history that is shorter than the others.
        domain: by default, `Domain.around` the runs.
        real_run_error: for runs of a model that stands in for simulations, its error against them.
    """

    name: str
    parameters: Mapping[str, Any]
    ell: Any
    patchy: Any
    tau: Any
    z: Any
    x_hii: Any
    domain: Domain = None  # type: ignore[assignment]
    real_run_error: ModelError | None = None

    def __post_init__(self) -> None:
        values = {name: np.asarray(value, float) for name, value in self.parameters.items()}
        object.__setattr__(self, "parameters", values)
        for name in _ARRAYS:
            object.__setattr__(self, name, np.asarray(getattr(self, name), float))
        self._check_shapes()
        known = ~np.isnan(self.x_hii)
        enforce(
            [
                *(finite(name, value) for name, value in values.items()),
                *(positive(name, getattr(self, name)) for name in ("ell", "patchy", "tau")),
                Rule(np.diff(self.ell) > 0, "ell must rise, but {:g} does not", (self.ell[1:],)),
                within("x_hii", self.x_hii[known], 0, 1),
                within("z", np.broadcast_to(self.z, known.shape)[known], 0, 2000),
            ]
        )
        if self.domain is None:
            object.__setattr__(self, "domain", Domain.around(values))
        enforce(self.domain.rules(self.domain.values_of(values)))
        if taken := set(values) & set(_RESERVED):
            raise InputError(f"a parameter cannot be called {taken.pop()}: fits use that name")
        if self.real_run_error is not None:
            self.real_run_error.check(self.ell.size)

    def _check_shapes(self) -> None:
        runs, redshifts = self.tau.size, self.x_hii.shape[-1:]
        if not runs or self.ell.size < 4:
            raise InputError(
                f"a catalogue needs runs and 4 multipoles, not {runs} and {self.ell.size}"
            )
        expected = [
            *((name, value, (runs,)) for name, value in self.parameters.items()),
            ("tau", self.tau, (runs,)),
            ("ell", self.ell, (self.ell.size,)),
            ("patchy", self.patchy, (runs, self.ell.size)),
            ("x_hii", self.x_hii, (runs, *redshifts)),
            ("z", self.z, redshifts if self.z.ndim == 1 else self.x_hii.shape),
        ]
        for name, array, shape in expected:
            if array.shape != shape:
                raise InputError(f"{name} has shape {array.shape}; {runs} runs need {shape}")

    def __len__(self) -> int:
        return self.tau.size

    def __repr__(self) -> str:
        return f"Catalogue({self.name!r}, {len(self)} runs of {', '.join(self.domain.names)})"

    def save(self, path: files.PathLike) -> None:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays["parameters"] = np.column_stack([self.parameters[n] for n in self.domain.names])
        if self.real_run_error is not None:
            arrays |= self.real_run_error.to_arrays("real_run_error")
        metadata = {"catalogue": self.name, "domain": self.domain.to_json()}
        files.write(path, "catalogue", arrays, metadata)

    @classmethod
    def load(cls, path: files.PathLike) -> "Catalogue":
        with files.reading(path, "catalogue") as (arrays, metadata):
            domain = Domain.from_json(metadata["domain"])
            return cls(
                name=metadata["catalogue"],
                parameters=dict(zip(domain.names, arrays["parameters"].T, strict=True)),
                domain=domain,
                real_run_error=ModelError.if_stored(arrays, "real_run_error"),
                **{name: arrays[name] for name in _ARRAYS},
            )
