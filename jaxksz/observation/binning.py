"""From a spectrum at a few multipoles to band powers."""

from functools import lru_cache
from typing import Any

import equinox as eqx
import numpy as np

from .._core.arrays import as_floats, on_host
from .._core.checks import fresh, is_traced, require_type
from .._core.module import Module
from .._core.multipoles import interpolation
from .._core.numerics import matmul, namespace
from ..errors import InputError
from ..models.model import PIVOT, Model
from .late import Template, as_template
from .setups import Setup, bands_within
from .surveys import Survey
from .windows import Windows

_SPACING = 0.08  # in ln ell; a spline then follows the integral to 1e-4


def shared_range(
    model: Model, template: Template, survey: Survey | None = None
) -> tuple[float, float]:
    ranges = [model.ell_range, *([survey.ell_range] if survey else [])]
    if model.needs_template:
        ranges.append(as_template(template).ell_range)
    return max(ends[0] for ends in ranges), min(ends[1] for ends in ranges)


def nodes_between(low: float, high: float) -> np.ndarray:
    return np.geomspace(low, high, 4 + int(np.log(high / low) / _SPACING))


class Binning(Module):
    """The bands at `ell` are `matrix` times D_ell at `nodes`. Only windows need a matrix."""

    ell: Any
    nodes: Any
    matrix: Any
    windows: Windows | None = eqx.field(static=True)

    @classmethod
    def of(
        cls, model: Model, template: Template, ell: Any, windows: Any, survey: Survey | None = None
    ) -> "Binning":
        """Without `ell` or `windows`, those of the paper's bands that everything covers."""
        low, high = shared_range(model, template, survey)
        if ell is not None and not np.size(ell):  # a model needs somewhere to be called
            return cls(ell, np.clip([PIVOT], low, high), np.zeros((0, 1)), None)
        if windows is None:
            return cls.at(bands_within((low, high)) if ell is None else ell)
        require_type("windows", windows, Windows, "Windows")
        return cls(
            windows.centres if ell is None else ell,
            *fresh(_averaging(windows, low, high, model.smooth)),
        )

    @classmethod
    def at(cls, ell: Any) -> "Binning":
        ell = on_host(as_floats(ell))
        return cls(ell, ell, None, None)

    def __call__(self, spectrum: Any) -> Any:
        return spectrum if self.matrix is None else matmul(spectrum, self.matrix.T)

    def noise(self, survey: Survey, setup: Setup, delta_ell: Any) -> "BandNoise":
        ell, centres, widths = self.ell, self.ell, delta_ell
        if self.windows is not None:
            if delta_ell is not None:
                raise InputError("windows set the bands' widths: give no delta_ell")
            ell, weights = self.windows.ell, self.windows.weights
            delta_ell = np.gradient(ell) if ell.size > 1 else 1
            centres, widths = self.windows.centres, 1 / (weights**2 / delta_ell).sum(axis=1)
        budget = survey.error_budget(ell, 1.0, setup=setup, delta_ell=delta_ell)
        shared = None
        if survey.uses_channels(setup):
            rows = survey.marginalised_errors(centres, widths)
            shared = matmul(rows.T, rows)
        return BandNoise(budget.pop("sample variance"), sum(budget.values()), shared, self.windows)


class BandNoise(Module):
    """At each multipole the error is `per_signal` times the kSZ D_ell, plus `floor`.

    `shared` is a further covariance of the bands, or None.
    """

    per_signal: Any
    floor: Any
    shared: Any
    windows: Windows | None = eqx.field(static=True)

    def errors(self, signal: Any) -> dict[str, Any]:
        """`Bandpowers`' sigma or covariance, for this kSZ `signal` at the binning's nodes."""
        if self.windows is not None:
            own = self._in_windows(self.windows, signal)
            return {"covariance": own if self.shared is None else own + self.shared}
        sigma = self.per_signal * signal + self.floor
        if self.shared is None:
            return {"sigma": sigma}
        return {"covariance": sigma[..., None] ** 2 * np.eye(sigma.shape[-1]) + self.shared}

    def _in_windows(self, windows: Windows, signal: Any) -> Any:
        ell, weights = windows.ell, windows.weights
        if signal.shape[-1] < ell.size:
            signal = matmul(signal, _from_nodes(windows).T)
        variance = (self.per_signal * signal + self.floor) ** 2
        # Under `vmap` one product is the slower way, but many rows would compile slowly.
        if variance.ndim == 1 and (len(weights) > 32 or not is_traced(variance)):
            return matmul(variance * weights, weights.T)
        # A row at a time, since a stack times the weights would not fit in memory.
        rows = [matmul(variance, (row * weights).T) for row in weights]
        return namespace(variance).stack(rows, axis=-1)


@lru_cache(maxsize=2)
def _averaging(windows: Windows, low: float, high: float, smooth: bool) -> tuple[Any, Any, Windows]:
    """The nodes, the matrix from them to the bands, and the part of the windows in this range."""
    inside = windows.within(low, high)
    nodes = nodes_between(inside.ell[0], inside.ell[-1])
    if not smooth or nodes.size >= inside.ell.size:
        return inside.ell, inside.weights, inside
    return nodes, inside.weights @ _from_nodes(inside), inside


@lru_cache(maxsize=2)
def _from_nodes(windows: Windows) -> np.ndarray:
    return interpolation(tuple(nodes_between(windows.ell[0], windows.ell[-1])), windows.ell)
