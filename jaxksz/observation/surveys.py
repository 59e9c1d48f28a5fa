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
from ..survey_names import CHANNEL_SURVEYS, ILC_SURVEYS
from .curves import lensed_cmb, paper_residual
from .readers.noise_curves import NoiseCurve, read_noise
from .setups import Setup, as_setup
from .spectra import channels as by_channel
from .spectra.channels import Channel
from .spectra.spectra import MAX_BANDS, Spectra

_FORECAST_EDGES = tuple(np.arange(1250.0, 9751, 500).tolist())


class Survey(Module):
    """A sky fraction, a Gaussian beam's FWHM in arcminutes, and white noise in µK arcminutes.

    With `channels`, the realistic set-up works out the noise from them and marginalises the
    foregrounds. Otherwise those are a `residual` of a known mean, by default the paper's.
    `foregrounds` scales them: 0 leaves them out.

    Example:
        dataclasses.replace(Survey.named("so-lat"), noise=4).sigma([2000, 3000], 3.0)
    """

    f_sky: Any = eqx.field(converter=in_unit("", "f_sky"))
    beam_fwhm: Any = eqx.field(converter=in_unit("arcmin", "beam_fwhm"))
    noise: Any = eqx.field(converter=in_unit("uK*arcmin", "noise"))
    foregrounds: Any = eqx.field(converter=as_floats, default=1.0, kw_only=True)
    residual: NoiseCurve | None = eqx.field(static=True, default=None, kw_only=True)
    channels: tuple[Channel, ...] = eqx.field(
        static=True,
        default=(),
        kw_only=True,
        converter=lambda given: tuple(Channel(*map(float, own)) for own in given),
    )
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
        for own in self.channels:
            enforce(
                [
                    within("a channel's frequency", own.frequency, 20, 400),
                    within("its knee", own.knee, 0, 2e4),
                ]
            )
            enforce(
                [positive("a channel's beam_fwhm", own.beam_fwhm), positive("its noise", own.noise)]
            )

    @classmethod
    def named(cls, survey: "str | Survey") -> "Survey":
        """A survey with its frequency channels, or one with a published noise curve.

        Args:
            survey: "so-lat" or "stage4", which are the paper's; "spt3g", "s4-wide" or "cmb-hd";
                or a curve that the manual lists, such as "s4-wide-ilc". A `Survey` passes through.
        """
        if isinstance(survey, Survey):
            return survey
        choose("survey", survey, dict.fromkeys([*CHANNEL_SURVEYS, *ILC_SURVEYS]))
        return _with_channels(survey) if survey in CHANNEL_SURVEYS else fresh(_published(survey))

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

    def uses_channels(self, setup: Setup) -> bool:
        return bool(setup.channels and self.channels and self.residual is None)

    def _noise_terms(self, ell: Any, setup: Setup) -> dict[str, Any]:
        if self.uses_channels(setup):
            instrument, foregrounds = self._between_channels(ell)
            return by_channel.combined_power(
                {"instrument": instrument, "foregrounds": foregrounds[..., 0, :, :]}
            )
        white = by_channel.white_noise(on_host(self.beam_fwhm), on_host(self.noise), ell)
        return {
            "instrument": setup.white_noise_share * white,
            "foregrounds": on_host(self.foregrounds) * (self.residual or paper_residual)(ell),
        }

    def _between_channels(self, ell: Any) -> tuple[Any, Any]:
        enforce([within("ell", ell, *self.ell_range, "the range of the foregrounds")])
        beam, depth, scale = (
            on_host(x)[..., None] for x in (self.beam_fwhm, self.noise, self.foregrounds)
        )
        foregrounds = scale[..., None, None] * by_channel.foreground_power(self.channels, ell)
        return by_channel.instrument_power(self.channels, beam, depth, ell), foregrounds

    def marginalised_errors(self, ell: Any, delta_ell: Any = None) -> Any:
        """What bands at `ell` lose to the foregrounds, the calibration and the primary CMB.

        Each row is an independent one-sigma change to them all, in µK², which `mock` adds.
        """
        if not self.channels:
            raise InputError("this survey has no frequency channels")
        ell = on_host(as_floats(ell))
        delta_ell = _steps(ell) if delta_ell is None else on_host(as_floats(delta_ell))
        modes = (2 * ell + 1) * on_host(self.f_sky) * delta_ell
        return by_channel.marginalised_errors(ell, modes, *self._between_channels(ell))

    def spectra(self, edges: Any = _FORECAST_EDGES) -> Spectra:
        """Its spectra between every pair of channels, in bands between these multipoles.

        Give them as the `survey` of `mock`, `fisher` or `sbc`, to model the foregrounds in full.
        """
        if not self.channels or self.foregrounds != 1:
            raise InputError("spectra need a survey with frequency channels, and foregrounds = 1")
        edges = np.asarray(as_floats(edges, name="edges"))
        enforce(
            [
                within("edges", edges, *self.ell_range),
                within("a band's width", np.diff(edges), 10, 1e4),
            ]
        )
        count = (edges.size - 1) * len(self.channels) * (len(self.channels) + 1) // 2
        enforce([within("the number of bands", count, 1, MAX_BANDS)])
        numbers = map(float, (self.f_sky, self.beam_fwhm, self.noise))
        return by_channel.forecast_spectra(
            self.channels, *numbers, tuple(edges.tolist()), self.name
        )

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


@cache
def _with_channels(name: str) -> Survey:
    f_sky, beam, depth, listed = CHANNEL_SURVEYS[name]
    channels: Any = [(nu, own / beam, noise / depth, knee) for nu, own, noise, knee in listed]
    return Survey(f_sky, beam, depth, channels=channels, name=name)


SURVEYS = {name: _with_channels(name) for name in ("so-lat", "stage4")}
"""The paper's."""
