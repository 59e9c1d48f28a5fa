"""A planned survey's frequency channels, and the foreground model that its forecasts assume."""

from functools import cache, lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist

from ..._core.multipoles import interpolation
from ..._core.numerics import matmul, namespace
from ...physics.emission import Passbands
from ...physics.foregrounds import (
    Emission,
    Foregrounds,
    SourcePower,
    TemplateCorrelation,
    power_law,
)
from ..late import A_HKSZ, as_template
from .primary import primary_cmb
from .spectra import Spectra, between_bands

ARCMINUTE = np.pi / 10800
# Of each channel: its gain, the change in that for each 3000 in ell, and its frequency in GHz.
CALIBRATION_ERROR, BEAM_ERROR, FREQUENCY_ERROR = 0.003, 0.002, 1.0
_NODES = tuple(np.geomspace(200, 20_000, 48).tolist())
_ATMOSPHERE_SLOPE = -3.5
# Each parameter's typical value, near SPT's best fit, and the width of its Gaussian prior. Those of
# the shapes span the published templates.
_PARAMETERS = {
    "tsz_3000": (4.0, 1.0),
    "tsz_tilt": (0.0, 0.25),
    "tsz_curvature": (-0.3, 0.2),
    "tsz_cubic": (0.0, 0.06),
    "dust_poisson_3000": (7.5, 2.0),
    "beta_poisson": (1.5, 0.3),
    "beta_variance": (0.1, 0.05),
    "dust_clustered_3000": (3.5, 1.0),
    "beta_clustered": (2.0, 0.3),
    "dust_tilt": (0.6, 0.3),
    "dust_curvature": (0.15, 0.2),
    "dust_cubic": (0.0, 0.06),
    "xi": (0.07, 0.05),
    "xi_tilt": (0.8, 0.4),
    "radio_3000": (1.5, 0.5),
    "alpha_radio": (-0.7, 0.25),
    "alpha_variance": (0.1, 0.05),
    "cirrus_3000": (0.5, 0.15),
}
# The rest are integrated out to first order. Sampled, they make thin and curved posteriors.
_SAMPLED = (
    *("tsz_3000", "dust_poisson_3000", "beta_poisson", "dust_clustered_3000", "beta_clustered"),
    *("xi", "radio_3000", "alpha_radio"),
)


class Channel(NamedTuple):
    """A survey's channel.

    Attributes:
        frequency: in GHz.
        beam_fwhm, noise: as multiples of the survey's own, so that changing those changes them all.
        knee: the multipole below which the atmosphere outweighs the white noise.

    Example:
        Survey(0.4, 1.4, 6, channels=[Channel(90, 1.6, 1), Channel(150, 1, 1, knee=1600)])
    """

    frequency: float
    beam_fwhm: float
    noise: float
    knee: float = 0.0


Channels = tuple[Channel, ...]


@cache
def forecast_foregrounds(frequencies: tuple[float, ...]) -> Foregrounds:
    """Looser than any published model: the tSZ, the clustered dust and their cross can all bend."""
    passbands, flat = Passbands.at(frequencies), np.ones_like
    shifts = tuple(f"frequency_shift_{nu:g}" for nu in frequencies)

    def dusty(beta: str | float, kelvin: float = 25.0) -> Emission:
        return Emission(passbands, "dust", 150.0, (beta, kelvin), shifts)

    def bend(name: str) -> tuple[str, ...]:
        return tuple(f"{name}_{term}" for term in ("tilt", "curvature", "cubic"))

    tsz = SourcePower("tsz_3000", Emission(passbands, "tsz", 143.0, (), shifts), flat, bend("tsz"))
    dust = SourcePower("dust_clustered_3000", dusty("beta_clustered"), flat, bend("dust"))
    radio = Emission(passbands, "radio", 150.0, ("alpha_radio",), shifts)
    parts = {
        "tSZ": tsz,
        "Poisson dust": SourcePower(
            "dust_poisson_3000", dusty("beta_poisson"), power_law(2), scatter="beta_variance"
        ),
        "clustered dust": dust,
        "tSZ x dust": TemplateCorrelation("xi", tsz, dust, flat, ("xi_tilt",)),
        "radio": SourcePower("radio_3000", radio, power_law(2), scatter="alpha_variance"),
        "cirrus": SourcePower("cirrus_3000", dusty(1.5, 19.6), power_law(-0.6)),
    }
    priors = {
        name: dist.Normal(*own, validate_args=False)
        for name, own in _PARAMETERS.items()
        if name in _SAMPLED
    }
    for part in tsz, dust:  # their roots are taken
        priors[part.amplitude] = dist.TruncatedNormal(
            *_PARAMETERS[part.amplitude], low=0.0, validate_args=False
        )
    typical = {name: own[0] for name, own in _PARAMETERS.items()} | dict.fromkeys(shifts, 0.0)
    slight = {name: own[1] for name, own in _PARAMETERS.items() if name not in _SAMPLED}
    return Foregrounds(parts, priors, typical, slight | dict.fromkeys(shifts, FREQUENCY_ERROR))  # type: ignore[arg-type]


@cache
def _on_nodes(frequencies: tuple[float, ...]) -> np.ndarray:
    """The typical foregrounds, and then their change for one sigma of each prior."""
    model, step = forecast_foregrounds(frequencies), 1e-5
    widths = {name: own[1] for name, own in _PARAMETERS.items()} | dict(model.slight)
    steps = step * np.eye(len(widths), len(widths) + 1, 1)
    values = {n: model.typical[n] + widths[n] * row for n, row in zip(widths, steps, strict=True)}
    power = np.moveaxis(np.sum(np.broadcast_arrays(*model(values, _NODES).values()), axis=0), -1, 0)
    return np.concatenate([power[:, :1], (power[:, 1:] - power[:, :1]) / step], axis=1)


def foreground_power(channels: Channels, ell: Any) -> Any:
    """`_on_nodes` at `ell`, as (ell, 1 + parameter, channel, channel)."""
    table = _on_nodes(tuple(channel.frequency for channel in channels))
    found = matmul(
        interpolation(_NODES, ell, "the foregrounds' range"), table.reshape(len(table), -1)
    )
    return found.reshape(*np.shape(ell), *table.shape[1:])


def white_noise(beam_fwhm: Any, noise: Any, ell: Any) -> Any:
    """As D_ell in µK², with the beam divided out. The units are arcminutes and µK arcminutes."""
    modes, xp = ell * (ell + 1), namespace(ell, beam_fwhm)
    blurring = modes * (beam_fwhm * ARCMINUTE) ** 2 / (8 * np.log(2))
    return (noise * ARCMINUTE) ** 2 * xp.exp(blurring) * modes / (2 * np.pi)


def instrument_power(channels: Channels, beam_fwhm: Any, noise: Any, ell: Any) -> Any:
    """As (ell, channel, channel). The channels' noise is taken as independent."""
    _, beams, depths, knees = np.transpose(channels)
    ell = ell[..., None]
    # A channel that its beam has blinded must not overflow.
    beams = namespace(ell, beam_fwhm).minimum(beam_fwhm * beams, 5e4 / ell)
    power = white_noise(beams, noise * depths, ell) * (1 + (knees / ell) ** -_ATMOSPHERE_SLOPE)
    return power[..., None] * np.eye(len(channels))


def _whitening(covariance: Any) -> Any:
    """The inverse of its Cholesky factor."""
    xp = namespace(covariance)
    scale = (covariance.diagonal(axis1=-2, axis2=-1) + 1e-20) ** -0.5
    unit = covariance * scale[..., None] * scale[..., None, :] + 1e-7 * np.eye(scale.shape[-1])
    return xp.linalg.inv(xp.linalg.cholesky(unit)) * scale[..., None, :]


def combined_power(powers: dict[str, Any]) -> dict[str, Any]:
    """What is left of each in the channels' combination of least variance that keeps the CMB."""
    whiten = _whitening(sum(powers.values()))
    weights = (whiten * whiten.sum(axis=-1, keepdims=True)).sum(axis=-2)
    weights = weights / weights.sum(axis=-1, keepdims=True)
    pairs = weights[..., None] * weights[..., None, :]
    return {name: (pairs * power).sum(axis=(-2, -1)) for name, power in powers.items()}


def marginalised_errors(ell: Any, modes: Any, instrument: Any, foregrounds: Any) -> Any:
    """Independent one-sigma errors of the kSZ in each band, as rows, from all that is not known.

    That is the foregrounds, the instrument and the primary CMB. Their Fisher matrix has what the
    spectra say beyond a black body in each band, which the kSZ is free to take.
    """
    xp, count = namespace(instrument, foregrounds, modes), instrument.shape[-1]
    cmb, cmb_errors = primary_cmb(ell)
    sky = foregrounds[:, 0] + (cmb + A_HKSZ)[:, None, None]
    one_channel = np.eye(count)[:, :, None] + np.eye(count)[:, None, :]
    gains = one_channel * sky[:, None]
    beams = gains * ell[:, None, None, None] / 3000
    changes = xp.concatenate([foregrounds[:, 1:], CALIBRATION_ERROR * gains, BEAM_ERROR * beams], 1)
    whiten = _whitening(sky + instrument)
    changes = matmul(matmul(whiten[:, None], changes), whiten[:, None].mT)
    black_body = whiten.sum(axis=-1)
    black_body = (black_body[:, :, None] * black_body[:, None])[:, None]
    mimicked = (changes * black_body).sum(axis=(-2, -1)) / (black_body**2).sum(axis=(-2, -1))
    rest = (changes - mimicked[..., None, None] * black_body) * (modes / 2)[
        :, None, None, None
    ] ** 0.5
    rows = xp.moveaxis(rest, 1, -1).reshape(-1, rest.shape[1])
    root = xp.linalg.qr(xp.concatenate([rows, np.eye(rest.shape[1])]), "r")
    return xp.concatenate([xp.linalg.solve(root.T, mimicked.T), cmb_errors])


@lru_cache(maxsize=4)
def forecast_spectra(
    channels: Channels,
    f_sky: float,
    beam_fwhm: float,
    noise: float,
    edges: tuple[float, ...],
    name: str,
) -> Spectra:
    """Exact band powers of a typical sky, with the covariance of Gaussian maps."""
    ell = np.arange(edges[0] + 5, edges[-1], 10.0)
    flat = (np.searchsorted(edges, ell) == np.arange(1, len(edges))[:, None]) * 1.0
    flat /= flat.sum(axis=1, keepdims=True)
    cmb, cmb_errors = primary_cmb(ell)
    ksz = as_template("gorce")
    power = foreground_power(channels, ell)[:, 0] + instrument_power(
        channels, beam_fwhm, noise, ell
    )
    power += (cmb + A_HKSZ * ksz(ell))[:, None, None]
    first, second = np.transpose(list(combinations_with_replacement(range(len(channels)), 2)))
    i, j = first[:, None], second[:, None]
    products = power[:, i, first] * power[:, j, second] + power[:, i, second] * power[:, j, first]
    blocks = np.einsum("bl,lpq->bpq", flat**2 / (10 * f_sky * (2 * ell + 1)), products)
    count = len(first) * len(flat)
    covariance = np.einsum("bpq,bc->pbqc", blocks, np.eye(len(flat))).reshape(count, count)
    pairs = np.repeat(np.column_stack([first, second]), len(flat), axis=0)
    slope = np.tile(flat @ ell / 3000, len(first))
    blank = Spectra(
        np.zeros(count),
        covariance,
        tuple(f"{channel.frequency:g}" for channel in channels),
        pairs,
        ell,
        np.tile(flat, (len(first), 1)),
        forecast_foregrounds(tuple(channel.frequency for channel in channels)),
        cmb,
        cmb_errors,
        between_bands(BEAM_ERROR**2 * np.eye(len(channels)), pairs) * np.outer(slope, slope),
        between_bands(CALIBRATION_ERROR**2 * np.eye(len(channels)), pairs),
        ksz,
        origin="exact spectra of a typical sky",
        survey=name,
    )
    return blank.with_changes(d_ell=blank.predicted({}, A_HKSZ * ksz(ell)), best_fit={})
