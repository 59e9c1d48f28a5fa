"""A fit's data, model and prior, as the NumPyro model, the sampler and calibration use them."""

from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import numpy as np

from ..checks import as_floats, enforce, on_host, require_scalars, within
from ..emulation.emulator import Emulator
from ..errors import InputError
from ..observation.bandpowers import Bandpowers
from ..observation.curves import late_template, published_emulator_error
from ..observation.setups import Setup, as_setup
from ..simulations.prediction import DERIVED
from .priors import A_BIAS_SIGMA, Prior


class Problem(eqx.Module):
    """Band powers are Gaussian, with m the emulator's patchy spectrum:

        mean = a_bias m + a_hksz template        covariance = noise + (m m^T) * fractional_error

    `noise` is the data's covariance, plus `absolute_error` squared on its diagonal.
    a_bias is N(`a_bias`, `a_bias_sigma`). True values of tau, the midpoint and the duration are the
    emulator's times exp(`derived_error_root` @ a standard normal).
    """

    data: Bandpowers
    emulator: Emulator
    prior: Prior
    template: Any
    absolute_error: Any
    fractional_error: Any
    derived_error_root: Any
    a_bias: Any
    a_bias_sigma: float = eqx.field(static=True)
    setup: Setup = eqx.field(static=True)
    template_name: str = eqx.field(static=True)

    def __init__(
        self,
        data: Bandpowers,
        *,
        emulator: Emulator | None = None,
        setup: str | Setup | None = None,
        template: str | None = None,
        fixed: Mapping[str, Any] | None = None,
        free: Iterable[str] = (),
        bounds: Mapping[str, tuple[Any, Any]] | None = None,
    ) -> None:
        if not isinstance(data, Bandpowers):
            raise InputError(f"data must be Bandpowers, not {type(data).__name__}")
        self.data, self.emulator = data, emulator or Emulator.load()
        self.setup = as_setup(setup or data.setup or "realistic")
        fixed, free = dict(fixed or {}), [free] if isinstance(free, str) else list(free)
        self.fractional_error = self.emulator.fractional_covariance(data.ell)
        self.template_name = template or data.template or "gorce"
        self.template = late_template(data.ell, self.template_name)
        self.absolute_error, self.a_bias, self.a_bias_sigma = np.zeros(data.ell.shape), 1.0, 0.0
        self.derived_error_root = covariance_root(self.emulator.error.derived)
        if self.setup.published_error:
            if "a_bias" in fixed and "a_bias" in free:
                raise InputError("a_bias cannot be both fixed and free")
            self.absolute_error = published_emulator_error(data.ell)
            self.fractional_error = np.zeros(self.fractional_error.shape)
            self.derived_error_root = np.zeros((3, 3))
            self.a_bias_sigma = 0.0 if "a_bias" in fixed else A_BIAS_SIGMA
            self.a_bias = on_host(as_floats(fixed.pop("a_bias", 1.0)))
            require_scalars(self, "a_bias")
            enforce([within("a_bias", self.a_bias, 0.1, 10)])
            free = [name for name in free if name != "a_bias"]
        for name, value in fixed.items():
            if np.shape(value) not in ((), data.d_ell.shape[:-1]):
                raise InputError(f"{name} must be fixed at one number, or at one for each fit")
        self.prior = Prior.over(
            self.emulator.domain, fixed=fixed, free=free, bounds=bounds or {}, truth=data.truth
        )

    @property
    def noise(self) -> Any:
        return self.data.covariance + self.absolute_error**2 * np.eye(self.data.ell.size)

    @property
    def free(self) -> tuple[str, ...]:
        names = [name for name in self.emulator.domain.names if name in self.prior.free]
        return (*names, *["a_hksz"] * self.prior.fits_a_hksz, *["a_bias"] * bool(self.a_bias_sigma))

    @property
    def reported(self) -> tuple[str, ...]:
        return (*self.free, *DERIVED)

    @property
    def varying(self) -> tuple[str, ...]:
        """The free parameters, and the derived ones unless nothing can move them."""
        return self.reported if self.prior.free or self.derived_error_root.any() else self.free

    @property
    def fixed(self) -> dict[str, Any]:
        fixes_a_bias = self.setup.published_error and not self.a_bias_sigma
        return self.prior.fixed | ({"a_bias": self.a_bias} if fixes_a_bias else {})

    @property
    def heading(self) -> tuple[str, ...]:
        return heading(self.setup, self.data, self.fixed, self.emulator.catalogue)


def heading(
    setup: Setup, data: Bandpowers, fixed: Mapping[str, Any], catalogue: str
) -> tuple[str, ...]:
    """What was fitted and with what, for the top of a report."""
    survey = f", survey {data.survey}" if data.survey else ""
    held = ", ".join(
        f"each fit's {name}" if np.ptp(value) else f"{name} = {np.min(value):g}"
        for name, value in fixed.items()
    )
    return (
        f"Set-up {setup.name}{survey}" + (f"; holding {held}" if held else ""),
        f"Catalogue: {catalogue}",
        f"Data: {data.origin}",
    )


def covariance_root(covariance: Any) -> np.ndarray:
    """Unlike a Cholesky factor, it exists for a singular covariance too."""
    variances, modes = np.linalg.eigh(covariance)
    return modes * np.sqrt(np.maximum(variances, 0)) @ modes.T
