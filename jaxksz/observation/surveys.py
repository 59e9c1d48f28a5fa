"""Surveys, their noise, and the error on a band power (the paper's Eqs. 8 and 9)."""

from functools import cache
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np

from .._core.arrays import POWER, as_floats, in_unit, on_host
from .._core.checks import Rule, choose, enforce, fresh, poison, positive, replaced, within
from .._core.io.files import DATA, PathLike
from .._core.module import Module
from .._core.numerics import namespace
from ..errors import InputError
from ..survey_names import ILC_SURVEYS
from .curves import lensed_cmb, paper_residual
from .readers.noise_curves import NoiseCurve, read_noise
from .setups import Setup, as_setup

_ARCMINUTE = np.pi / 10800


class Survey(Module):
    """A sky fraction, a Gaussian beam's FWHM in arcminutes, and white noise in µK arcminutes.

    `foregrounds` scales the `residual`, by default the paper's: 0 leaves it out.
    """

    f_sky: Any = eqx.field(converter=in_unit("", "f_sky"))
    beam_fwhm: Any = eqx.field(converter=in_unit("arcmin", "beam_fwhm"))
    noise: Any = eqx.field(converter=in_unit("uK*arcmin", "noise"))
    foregrounds: Any = eqx.field(converter=as_floats, default=1.0, kw_only=True)
    residual: NoiseCurve | None = eqx.field(static=True, default=None, kw_only=True)
    name: str = eqx.field(static=True, default="custom", kw_only=True)

    def rules(self) -> list[Rule]:
        return [
            positive("f_sky", self.f_sky),
            within("f_sky", self.f_sky, 0, 1),
            within("beam_fwhm", self.beam_fwhm, 0, 60),
            within("noise", self.noise, 0, 1e4),
            within("foregrounds", self.foregrounds, 0, 1e4),
        ]

    def __check_init__(self) -> None:
        enforce(self.rules())

    @classmethod
    def named(cls, survey: "str | Survey") -> "Survey":
        """A survey of the paper's Table 1, or one with a published noise curve.

        Args:
            survey: "so-lat" or "stage4"; or a curve that the manual lists, such as "s4-wide-ilc".
                A `Survey` passes through.
        """
        if isinstance(survey, Survey):
            return survey
        choose("survey", survey, dict.fromkeys([*SURVEYS, *ILC_SURVEYS]))
        return SURVEYS[survey] if survey in SURVEYS else fresh(_published(survey))

    @classmethod
    def read(
        cls,
        path: PathLike,
        column: str | int | None = None,
        *,
        f_sky: float | None = None,
        quantity: str | None = None,
    ) -> "Survey":
        """From a table of ILC noise, whose curves already hold the beam, depth and foregrounds.

        Args:
            column: by its name, or if there is no header by its number, from 1 after ell.
            f_sky: by default the one that the file states.
            quantity: "N_ell" or "D_ell", if the file does not say.
        """
        curve, column, f_sky = read_noise(path, column, quantity, f_sky)
        return cls(f_sky, 0, 0, residual=curve, name=f"{Path(path).stem}, {column}")

    @property
    def ell_range(self) -> tuple[float, float]:
        """Where its noise is known."""
        lows, highs = zip(
            (self.residual or paper_residual).ell_range, lensed_cmb.ell_range, strict=True
        )
        return max(lows), min(highs)

    def noise_power(self, ell: Any, *, setup: str | Setup = "realistic") -> Any:
        """N_ell of Eq. 9 as D_ell, in µK²: the instrument plus the foreground residual."""
        return sum(self._noise_terms(on_host(as_floats(ell)), as_setup(setup)).values())

    def _noise_terms(self, ell: Any, setup: Setup) -> dict[str, Any]:
        beam, depth = on_host(self.beam_fwhm) * _ARCMINUTE, on_host(self.noise) * _ARCMINUTE
        modes = ell * (ell + 1)
        deconvolution = namespace(ell, beam).exp(modes * beam**2 / (8 * np.log(2)))
        return {
            "instrument": setup.white_noise_share * depth**2 * deconvolution * modes / (2 * np.pi),
            "foregrounds": on_host(self.foregrounds) * (self.residual or paper_residual)(ell),
        }

    def error_budget(
        self, ell: Any, signal: Any, *, setup: str | Setup = "realistic", delta_ell: Any = None
    ) -> dict[str, Any]:
        """The terms of `sigma`, which add linearly."""
        ell, setup = on_host(as_floats(ell)), as_setup(setup)
        delta_ell = _steps(ell) if delta_ell is None else on_host(as_floats(delta_ell))
        rules = [*self.rules(), positive("a band's width in ell", delta_ell)]
        enforce(rules)
        per_band = (2 / ((2 * ell + 1) * on_host(self.f_sky) * delta_ell)) ** 0.5
        for rule in rules:
            per_band = poison(per_band, rule.holds)
        powers = {
            "sample variance": on_host(as_floats(signal, POWER, "signal"))
        } | self._noise_terms(ell, setup)
        if setup.primary_cmb:
            powers["primary CMB"] = lensed_cmb(ell)
        return {name: per_band * power for name, power in powers.items()}

    def sigma(
        self, ell: Any, signal: Any, *, setup: str | Setup = "realistic", delta_ell: Any = None
    ) -> Any:
        """Eq. 8: the error in µK² on band powers whose kSZ D_ell is `signal`.

        By default each band's width, `delta_ell`, is the step to the next band.
        """
        return sum(self.error_budget(ell, signal, setup=setup, delta_ell=delta_ell).values())


@cache
def _published(name: str) -> Survey:
    file, column, f_sky = ILC_SURVEYS[name]
    return replaced(Survey.read(DATA / f"{file}.csv", column, f_sky=f_sky), name=name)


def _steps(ell: Any) -> Any:
    if ell.ndim != 1 or ell.size < 2:
        raise InputError("give delta_ell, or a list of at least two rising multipoles")
    steps = ell[1:] - ell[:-1]
    return namespace(ell).append(steps, steps[-1])


SURVEYS = {
    "so-lat": Survey(0.4, 1.5, 6.0, name="so-lat"),
    "stage4": Survey(0.6, 0.42, 0.7, name="stage4"),
}
