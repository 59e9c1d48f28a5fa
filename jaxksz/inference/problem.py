"""One fit's data, model and prior, as both the NumPyro model and `fit` use them."""

from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import numpy as np

from ..checks import as_floats, enforce, on_host, within
from ..emulation.emulator import Emulator
from ..errors import InputError
from ..observation.bandpowers import Bandpowers
from ..observation.curves import late_template, published_emulator_error
from ..observation.setups import Setup, as_setup
from ..physics.numerics import namespace
from .priors import A_BIAS_SIGMA, Prior


class Problem(eqx.Module):
    """Band powers are Gaussian, with m the emulator's patchy spectrum:

        mean = a_bias m + a_hksz template        covariance = noise + (m m^T) * fractional_error

    a_bias is N(`a_bias`, `a_bias_sigma`). True values of tau, the midpoint and the duration are the
    emulator's times exp(`derived_error_root` @ a standard normal).
    """

    data: Bandpowers
    emulator: Emulator
    prior: Prior
    template: Any
    noise: Any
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
        self.noise, self.a_bias, self.a_bias_sigma = data.covariance, 1.0, 0.0
        variances, modes = np.linalg.eigh(self.emulator.error.derived)
        self.derived_error_root = modes * np.sqrt(np.maximum(variances, 0))
        if self.setup.published_error:
            sigma = published_emulator_error(data.ell)
            self.noise = data.covariance + namespace(sigma).diag(sigma**2)
            self.fractional_error = np.zeros(data.covariance.shape)
            self.derived_error_root = np.zeros((3, 3))
            self.a_bias_sigma = 0.0 if "a_bias" in fixed else A_BIAS_SIGMA
            self.a_bias = on_host(as_floats(fixed.pop("a_bias", 1.0)))
            enforce([within("a_bias", self.a_bias, 0.1, 10)])
            free = [name for name in free if name != "a_bias"]
        self.prior = Prior.over(
            self.emulator.domain, fixed=fixed, free=free, bounds=bounds or {}, truth=data.truth
        )

    @property
    def fixed(self) -> dict[str, Any]:
        fixes_a_bias = self.setup.published_error and not self.a_bias_sigma
        return self.prior.fixed | ({"a_bias": self.a_bias} if fixes_a_bias else {})
