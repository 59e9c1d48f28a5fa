"""The sets of assumptions under which band powers are made and fitted."""

import dataclasses
from typing import Any

import numpy as np

from .._core.checks import choose

BAND_CENTRES = np.array([*range(1500, 6501, 500), 7500, 8500, 9500], dtype=float)
BAND_CENTRES.setflags(write=False)


def bands_within(covered: Any) -> np.ndarray:
    """The paper's bands from the first of these multipoles to the last, or 8 others if few are."""
    first, last = covered[0], covered[-1]
    usual = BAND_CENTRES[(first <= BAND_CENTRES) & (last >= BAND_CENTRES)]
    return usual if usual.size >= 4 else np.linspace(first, last, 8)


@dataclasses.dataclass(frozen=True)
class Setup:
    """What is assumed of the noise, of the model's error and in summaries.

    Attributes:
        white_noise_share: of sigma_0^2. The paper's Eq. 9 has a half.
        primary_cmb: whether the lensed primary CMB adds to the variance.
        published_error: the paper's diagonal sigma_emu and its a_bias, in place of the emulator's
            own measured covariance.
        paper_statistics: summarise with prior flattening, CI68+ and b*.
        channels: whether a survey's frequency channels give its errors, if it has any.
        late_shape_error: how uncertain the late signal's shape is. At 1 its prior holds the
            published shapes, and at 0 the shape is taken as exact.
    """

    name: str
    white_noise_share: float
    primary_cmb: bool
    published_error: bool
    paper_statistics: bool
    late_shape_error: float = 0.0
    channels: bool = False


SETUPS = {
    "paper": Setup("paper", 0.5, primary_cmb=False, published_error=True, paper_statistics=True),
    # The foregrounds' mean, the primary CMB and the late signal's shape are all known.
    "optimistic": Setup(
        "optimistic", 1.0, primary_cmb=True, published_error=False, paper_statistics=False
    ),
    "realistic": Setup(
        "realistic",
        1.0,
        primary_cmb=True,
        published_error=False,
        paper_statistics=False,
        late_shape_error=1.0,
        channels=True,
    ),
}


def as_setup(setup: str | Setup) -> Setup:
    return setup if isinstance(setup, Setup) else choose("setup", setup, SETUPS)
