"""kSZ band powers from a telescope's spectra, with the foregrounds marginalised."""

from typing import Any

import jax
import numpy as np

from .._core.checks import require_type
from ..errors import InputError
from ..likelihoods.foregrounds import loose_ksz_prior, split
from ..models.model import Model
from ..observation.bandpowers import Bandpowers
from ..observation.late import A_HKSZ
from ..observation.spectra.spectra import Spectra
from ..simulations.model_error import ModelError
from .fitting import fit

_MOST_KEPT = 0.95  # of the prior's variance in any shape; past this, sampling noise would matter


def ksz_bandpowers(
    spectra: Spectra, *, key: jax.Array, ess: int = 4000, **options: Any
) -> Bandpowers:
    """The kSZ D_ell in µK² at a few multipoles, with a full covariance, to fit any model to.

    The foregrounds are sampled under a loose Gaussian prior on the kSZ spectrum, which is then
    divided out. The bands are strongly correlated: never use their `sigma` alone.

    Args:
        options: `fit`'s fixed, bounds and priors, for the foregrounds' parameters.

    Example:
        ksz_bandpowers(read_spectra("likelihood/"), key=key).write("ksz.csv")
    """
    require_type("spectra", spectra, Spectra, "Spectra")
    parts = split(spectra, own_template=False)
    mean, spread = loose_ksz_prior(parts.ell)
    error = ModelError(spread / A_HKSZ**2, np.zeros((0, 0)), tuple(parts.ell.tolist()), ())
    model = Model(_flat, {"level": (0, 10)}, error=error, smooth=True)
    options["fixed"] = {**(options.get("fixed") or {}), "level": A_HKSZ}
    posterior = fit(spectra, key=key, model=model, ess=ess, **options)
    if not posterior.converged:
        raise InputError(f"the foregrounds' fit has not converged: {posterior.warnings[0]}")

    values = {
        name: x
        for name, x in posterior.draws(min(posterior.diverging.size, 20_000)).items()
        if name in posterior.foregrounds
    }
    cleaned, _ = parts.of(spectra.d_ell - spectra.binned_foregrounds(values))
    root = np.linalg.cholesky(spread + parts.covariance)
    whitened = np.linalg.solve(root, (cleaned - mean).T)
    kept, shapes = np.linalg.eigh(np.cov(whitened))
    kept, back = kept.clip(0, _MOST_KEPT), root @ shapes
    d_ell = mean + back @ (whitened.mean(axis=1) @ shapes / (1 - kept))
    covariance = parts.covariance + back * (kept / (1 - kept)) @ back.T
    poor = "".join(f"; {warning}" for warning in posterior.warnings)
    origin = f"kSZ band powers, with the foregrounds marginalised, from {spectra.origin}{poor}"
    truth = {
        name: x for name, x in spectra.truth.items() if name not in spectra.foregrounds.typical
    }
    return spectra.with_changes(origin=origin, truth=truth).as_bands(parts.ell, d_ell, covariance)


def _flat(parameters: dict[str, Any], _: Any) -> Any:
    return parameters["level"]
