"""Temperature band powers between frequency channels, with all that is needed to model them."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import equinox as eqx
import numpy as np

from ..._core.checks import choose, enforce, finite
from ..._core.io.files import PathLike
from ..._core.io.text import Block, Printed
from ..._core.module import Module
from ..._core.multipoles import interpolation
from ..._core.numerics import matmul, namespace
from ...errors import InputError
from ...physics.foregrounds import Foregrounds, Shape
from ..bandpowers import Bandpowers, check_covariance
from ..late import A_HKSZ, Template
from ..measurements import KSZ
from ..provenance import MadeBy
from ..readers.band_tables import MAX_BANDS
from ..setups import Setup

_NODES = 14  # for factors that change with ell; chi-squared is then good to about 0.1
_TAIL = 1e-4  # of a window, beyond which a factor is taken as constant


class BinnedForegrounds(Module):
    """`matrix` takes all the parts' factors at the `nodes`, in one row, to the bands."""

    matrix: Any
    foregrounds: Foregrounds = eqx.field(static=True)
    nodes: tuple[float, ...] = eqx.field(static=True)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        values, nodes = {**self.foregrounds.typical, **values}, np.array(self.nodes)
        factors = [own.factor(values, nodes) for own in self.foregrounds.parts.values()]
        xp, first = namespace(*factors), np.broadcast_shapes(*(x.shape[:-3] for x in factors))
        rows = [xp.broadcast_to(x, first + x.shape[-3:]).reshape(*first, -1) for x in factors]
        return matmul(xp.concatenate(rows, axis=-1), self.matrix)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Spectra(Printed):
    """A telescope's temperature spectra, from `read_spectra` or `Survey.spectra`, for `fit`.

    Attributes:
        d_ell: the band powers of every pair of channels, in µK². A stack has a first axis of fits.
        covariance: of their noise and sample variance.
        channels: their names. `pairs` has each band's two, by their places.
        windows: each band's weights on D_ell at the multipoles `ell`.
        foregrounds: their model. Called with values and multipoles, it gives each part's D_ell.
        cmb: the primary CMB at `ell`. The rows of `cmb_errors` are one-sigma changes to it.
        beam_errors, calibration_errors: fractional covariances between the bands.
        ksz_template: the shape that the data set's own likelihood gives the kSZ signal.
        origin: what they are, for reports. `observed` names the sky that they share with others.

    Example:
        fit(read_spectra("likelihood/"), key=key).summary()["ksz_3000"]
    """

    d_ell: np.ndarray
    covariance: np.ndarray
    channels: tuple[str, ...]
    pairs: np.ndarray
    ell: np.ndarray
    windows: np.ndarray
    foregrounds: Foregrounds
    cmb: np.ndarray
    cmb_errors: np.ndarray
    beam_errors: np.ndarray
    calibration_errors: np.ndarray
    ksz_template: Shape
    origin: str
    observed: str = ""
    survey: str | None = None
    best_fit: Mapping[str, float] | None = None
    """The foregrounds and ksz_3000 at which fractional errors are taken. Fits find it if None."""
    truth: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    made_by: MadeBy | None = None
    setup: Setup | None = None
    template: Template | None = None

    def checked(self) -> "Spectra":
        count = len(self.pairs)
        if not 1 <= count <= MAX_BANDS:
            raise InputError(f"spectra must have 1 to {MAX_BANDS} bands; these have {count}")
        arrays = {
            "band powers": self.d_ell,
            "windows": self.windows,
            "beam errors": self.beam_errors,
        }
        enforce(finite(f"the {name}", array) for name, array in arrays.items())
        check_covariance(self.covariance)
        if (abs(np.log(abs(self.windows.sum(axis=1)) + 1e-30)) > np.log(2)).any():
            raise InputError("each window must act on D_ell, and so sum to between 0.5 and 2")
        return self

    def with_changes(self, **fields: Any) -> "Spectra":
        """A copy, such as `spectra.with_changes(d_ell=other)`."""
        changed = dataclasses.replace(self, **fields)
        if not {*fields} & {"windows", "ell", "pairs", "foregrounds"}:
            vars(changed)["binned_foregrounds"] = self.binned_foregrounds
        return changed

    @property
    def centres(self) -> np.ndarray:
        """Each band's mean multipole."""
        return self.windows @ self.ell / self.windows.sum(axis=1)

    def between(self, ell_min: float = 0, ell_max: float = np.inf) -> "Spectra":
        """The bands whose centres are in this range."""
        kept = np.flatnonzero((self.centres >= ell_min) & (self.centres <= ell_max))
        if not kept.size:
            raise InputError(f"no band has its ell from {ell_min:g} to {ell_max:g}")
        square = "covariance", "beam_errors", "calibration_errors"
        return dataclasses.replace(
            self,
            d_ell=self.d_ell[..., kept],
            pairs=self.pairs[kept],
            windows=self.windows[kept],
            **{name: getattr(self, name)[np.ix_(kept, kept)] for name in square},
        )

    @cached_property
    def binned_foregrounds(self) -> BinnedForegrounds:
        """Every template is binned exactly, since some are jagged."""
        mass = np.cumsum(abs(self.windows), axis=1)
        inside = ((mass > _TAIL * mass[:, -1:]) & (mass < (1 - _TAIL) * mass[:, -1:])).any(axis=0)
        low, high = self.ell[inside][[0, -1]] if inside.sum() > 1 else self.ell[[0, -1]]
        nodes, model = np.geomspace(low, high, _NODES), self.foregrounds
        spline = interpolation(tuple(nodes), self.ell.clip(nodes[0], nodes[-1]))
        count, rows = len(self.channels), []
        of_pair = np.eye(count**2)[self.pairs @ [count, 1]].T[:, None]
        for part in model.parts.values():
            varies = part.factor(model.typical, nodes).shape[-1] > 1
            binned = self.windows @ (part.template(self.ell)[:, None] * (spline if varies else 1))
            rows.append((of_pair * binned.T).reshape(-1, len(self.pairs)))
        return BinnedForegrounds(np.vstack(rows), model, tuple(nodes.tolist()))

    def predicted(self, values: Mapping[str, Any], ksz: Any) -> np.ndarray:
        """The band powers, for the foregrounds' `values` and the kSZ D_ell at `ell`."""
        for name in values:
            choose("foreground parameter", name, self.foregrounds.typical)
        return (self.cmb + ksz) @ self.windows.T + self.binned_foregrounds(values)

    def minus_2_log_likelihood(self, values: Mapping[str, Any], ksz: Any, gains: Any = 1) -> float:
        """chi² + ln det V, as published likelihoods have it, with no priors and the CMB held.

        The arguments are those of `predicted`, and a factor for each channel's map.
        """
        gains = np.broadcast_to(gains, len(self.channels))[self.pairs].prod(axis=1)
        model = gains * self.predicted(values, ksz)
        covariance, misfit = (
            self.covariance + self.beam_errors * np.outer(model, model),
            self.d_ell - model,
        )
        return float(
            misfit @ np.linalg.solve(covariance, misfit) + np.linalg.slogdet(covariance)[1]
        )

    def as_bands(self, ell: np.ndarray, d_ell: np.ndarray, covariance: np.ndarray) -> Bandpowers:
        """These numbers, with all that the spectra know of where they came from."""
        names = "truth", "origin", "observed", "survey", "setup", "template", "made_by"
        return Bandpowers(ell, d_ell, covariance=covariance, **{n: getattr(self, n) for n in names})

    def all_bands(self) -> Bandpowers:
        return self.as_bands(self.centres, self.d_ell, self.covariance)

    def total_covariance(self) -> np.ndarray:
        """With the errors of the beams, calibrations, frequencies and CMB integrated out."""
        values = {**self.foregrounds.typical, **(self.best_fit or {})}
        ksz = values.pop(KSZ, A_HKSZ) * self.ksz_template(self.ell)
        expected, rows = self.predicted(values, ksz), [*self.cmb_errors @ self.windows.T]
        for name, sigma in self.foregrounds.slight.items():
            above, below = (
                self.predicted(values | {name: values[name] + s}, ksz) for s in (sigma, -sigma)
            )
            rows.append((above - below) / 2)
        fractional, shifts = (
            self.beam_errors + self.calibration_errors,
            np.reshape(rows, (-1, expected.size)),
        )
        return self.covariance + fractional * np.outer(expected, expected) + shifts.T @ shifts

    def _blocks(self) -> list[Block]:
        centres = self.centres
        return [
            f"{len(self.pairs)} band powers from ell = {centres.min():.0f} to {centres.max():.0f},"
            f" between the channels {', '.join(self.channels)}",
            f"Data: {self.origin}",
            f"Foregrounds: {', '.join(self.foregrounds.parts)}",
        ]


def between_bands(covariance: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The bands' fractional covariance, from that of the calibration of each channel's map."""
    uses = np.eye(len(covariance))[pairs].sum(axis=1)
    return uses @ covariance @ uses.T


def tabulated(ell: np.ndarray, d_ell: np.ndarray, path: PathLike) -> Shape:
    """A template, scaled to 1 at ell = 3000. Below its first multipole it is zero."""
    if not (
        np.isfinite(d_ell).all() and (np.diff(ell) > 0).all() and np.interp(3000, ell, d_ell) > 0
    ):
        raise InputError(f"{path} is not a template of rising ell and D_ell")

    def shape(wanted: np.ndarray) -> np.ndarray:
        if wanted.max() > ell[-1]:
            raise InputError(
                f"{path} stops at ell = {ell[-1]:g}, but is needed to {wanted.max():g}"
            )
        return np.interp(wanted, ell, d_ell, left=0) / np.interp(3000, ell, d_ell)

    return shape
