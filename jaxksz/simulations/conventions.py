"""What a catalogue's way of integrating leaves out of the real sky's signal."""

import dataclasses
from typing import Any

import numpy as np

from .._core.checks import choose, enforce, within
from .._core.numerics import namespace
from ..physics.histories import SIMULATION_CUT

# Means over the bundled 21cmFAST suite, at ell = 3000. A test measures them again.
_BY_MASS = 1.33
_TAU_BY_MASS = 1.042
_TAIL = 0.32  # ln D_ell gains this times the root of the neutral fraction at the cut
# Other codes tie ionisation to density in other ways, so each correction is only a rough one.
_DOUBT = 0.5
# The formula is this far below the momentum measured in a 21cmFAST box of 768 Mpc.
FORMULA_ERROR = 0.06
_TILT = 0.3  # of the error at ell = 3000, for each e-fold of ell


@dataclasses.dataclass(frozen=True)
class Conventions:
    """How the mean ionisation was weighted, and the ionised fraction at which D_ell stops."""

    weighting: str
    x_end: float

    def __post_init__(self) -> None:
        choose("weighting", self.weighting, dict.fromkeys(("mass", "volume")))
        enforce([within("x_end", self.x_end, 0.5, 1)])

    def __str__(self) -> str:
        return f"{self.weighting}-weighted, to x_HII = {self.x_end:g}"

    @classmethod
    def if_stored(cls, metadata: Any) -> "Conventions | None":
        return metadata.get("conventions") and cls(**metadata["conventions"])


LORELI = Conventions("volume", SIMULATION_CUT)


@dataclasses.dataclass(frozen=True)
class Correction:
    """Factors from a catalogue's patchy D_ell and tau to the sky's, and their fractional errors."""

    patchy: float
    patchy_error: float
    tau: float
    tau_error: float

    @classmethod
    def of(cls, conventions: Conventions | None) -> "Correction":
        """Unknown conventions shift nothing, and have all of LoReLi's shift as their error."""
        if conventions is None:
            worst = cls.of(LORELI)
            return cls(1.0, float(np.log(worst.patchy)), 1.0, float(np.log(worst.tau)))
        by_volume = conventions.weighting == "volume"
        weighting, tau = by_volume * np.log([_BY_MASS, _TAU_BY_MASS])
        tail = _TAIL * (1 - conventions.x_end) ** 0.5
        figures = np.exp(weighting + tail), _DOUBT * np.hypot(weighting, tail)
        return cls(*map(float, (*figures, np.exp(tau), _DOUBT * tau)))

    def errors_only(self) -> "Correction":
        return dataclasses.replace(self, patchy=1.0, tau=1.0)

    def covariance(self, ell: Any) -> Any:
        """Fractional: an amplitude and a tilt, and the error of the formula itself."""
        tilt = _TILT * namespace(ell).log(ell / 3000)
        return self.patchy_error**2 * (1 + tilt[:, None] * tilt) + FORMULA_ERROR**2

    def __str__(self) -> str:
        return (
            f"for the sky, D_ell x {self.patchy:.2f} (+-{self.patchy_error:.0%})"
            f" and tau x {self.tau:.3f} (+-{self.tau_error:.1%})"
        )
