"""The likelihood of band powers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from .._core.checks import is_traced, poison, replaced
from .._core.module import Module
from .._core.numerics import matmul, namespace
from ..errors import InputError
from ..models.prediction import Prediction
from ..observation.terms import SpectralTerm
from .gaussian import Gaussian

BIAS = "a_bias"
_OWN_SHARE = 2e-5  # of a band's variance, not shared with others; float32 then errs by 0.01 in ln L
_OVERFLOW = 1e15  # in units of the noise; float32 must hold a sum of its squares


class Observed(NamedTuple):
    """What differs from one fit to the next. All is in the units that `whiten` takes µK² to.

    `whiten` is None, a matrix, or its diagonal. `noise` is None if it is the identity.
    """

    data: Any
    noise: Any
    shapes: dict[str, Any]
    """Of each term that has no nuisances, by its amplitude's name."""
    offset: Any = 0.0
    """A rough a_hksz, already taken from `data`, which spares float32 a large difference."""
    whiten: Any = None
    chi_squared_left_out: Any = 0.0
    guide: Any = None
    """Where the foregrounds are, if there are any."""

    def less_template(self, lower: Any, upper: Any) -> "Observed":
        template = self.shapes["a_hksz"]
        weights = template / (self.noise.diagonal(axis1=-2, axis2=-1) + 1e-6)
        offset = (weights * self.data).sum(-1) / ((weights * template).sum(-1) + 1e-30)
        offset = namespace(offset, lower, upper).clip(offset, lower, upper)
        return self._replace(data=self.data - offset[..., None] * template, offset=offset)


class Amplitudes(NamedTuple):
    """The priors of those that are integrated out. Each is `centre` plus `scale` times a number.

    That number is Gaussian, of this `precision`. The first is kept within any `bounds`.
    """

    centre: Any
    scale: Any
    precision: Any
    bounds: Any


class BandLikelihood(Module):
    """Band powers are Gaussian, with m the model's patchy spectrum:

        mean = a_bias m + late + sum of terms        covariance = noise + (m m^T) * error

    The late-time template is one of the terms. For a model that gives only a total, m is that.
    """

    observed: Observed
    matrix: Any
    """From the model's multipoles to the bands, or None if they are the same."""
    error: Any
    varying: tuple[SpectralTerm, ...] = eqx.field(static=True)
    nodes: tuple[float, ...] = eqx.field(static=True)
    """The model's multipoles, if any term is `varying`."""
    kept_clean: int = eqx.field(static=True)
    """The last bands, which measure the kSZ alone and so get none of those terms."""
    uncertain: str = eqx.field(static=True)
    needs_float64: bool = eqx.field(static=True, default=False)

    def binned(self, spectrum: Any) -> Any:
        return spectrum if self.matrix is None else matmul(self.matrix, spectrum)

    def _in_units(self, bands: Any) -> Any:
        if (whiten := self.observed.whiten) is None:
            return bands
        return whiten * bands if whiten.ndim == 1 else matmul(whiten, bands)

    def gaussian(
        self,
        prediction: Prediction,
        values: Mapping[str, Any],
        integrated: tuple[str, ...] = (),
        priors: Amplitudes | None = None,
        foregrounds: Any = None,
    ) -> Gaussian:
        """Every amplitude is among the `values`, or else is to be `integrated` out.

        `foregrounds` is what they add to the first bands, in µK².
        """
        data, noise, shapes, offset, *_ = self.observed
        uncertain = self._in_units(self.binned(getattr(prediction, self.uncertain)))
        shapes, applies = {BIAS: uncertain, **shapes}, np.arange(len(data), 0, -1) > self.kept_clean
        for term in self.varying:
            bands = applies * self.binned(term(np.array(self.nodes), values))
            shapes[term.name] = self._in_units(bands)
        centres = zip(integrated, priors.centre if priors else (), strict=True)
        known = {BIAS: 1.0, **values, **dict(centres)}
        known["a_hksz"] = known.get("a_hksz", 0.0) - offset
        residual = data - sum(known[name] * shape for name, shape in shapes.items())
        if foregrounds is not None:
            residual -= self._in_units(jnp.pad(foregrounds, (0, len(data) - len(foregrounds))))
        if prediction.has_late and self.uncertain == "patchy":
            residual -= self._in_units(self.binned(prediction.late))
        errors = noise, None if self.error is None else uncertain, self.error
        if priors is None:
            return Gaussian(residual, np.zeros((0, len(data))), np.zeros(0), None, *errors)
        columns = priors.scale[:, None] * jnp.stack([shapes[name] for name in integrated])
        return Gaussian(residual, columns, priors.precision, priors.bounds, *errors)

    def whitened(self) -> "BandLikelihood":
        """In units near the noise. If that is nearly singular, the result `needs_float64`.

        Concrete data are set up on the host in float64, and may have a first axis of fits.
        """
        data, noise, shapes, *_ = self.observed
        xp, variance = namespace(noise), noise.diagonal(axis1=-2, axis2=-1)
        scale = (variance + 1e-6 * (self.error is not None)) ** -0.5
        if not is_traced(data, scale) and abs(data * scale).max(initial=0) > _OVERFLOW:
            raise InputError("the likelihood overflows: are the band powers D_ell, in uK^2?")
        noise = noise * scale[..., None] * scale[..., None, :]
        root = xp.linalg.cholesky(noise) if noise.size else noise
        own_share = root.diagonal(axis1=-2, axis2=-1) ** 2 / (variance * scale**2)
        sound, whiten = own_share.min(initial=1) > _OWN_SHARE, scale
        if is_traced(sound) and root.dtype == np.float32:
            scale = whiten = poison(scale, sound)  # the precision cannot be changed from here
        if self.error is None and noise.size and (xp is jnp or np.tril(root, -1).any()):
            whiten = xp.linalg.inv(root) * scale[..., None, :]

        def in_units(bands: Any) -> Any:
            return bands * whiten if whiten is scale else matmul(whiten, bands[..., None])[..., 0]

        shapes = {name: in_units(shape) for name, shape in shapes.items()}
        noise = None if self.error is None else noise
        observed = self.observed._replace(
            data=in_units(data), noise=noise, shapes=shapes, whiten=whiten
        )
        return replaced(self, observed=observed, needs_float64=not (is_traced(sound) or sound))
