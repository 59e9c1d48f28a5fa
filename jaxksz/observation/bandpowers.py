"""Measured or mock band powers of the total kSZ spectrum."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from ..checks import as_floats, enforce, finite, is_traced, on_host, positive
from ..errors import InputError
from ..files import PathLike, replacing
from ..physics.numerics import namespace
from . import tables
from .setups import Setup

MAX_BANDS = 2000


class Bandpowers(eqx.Module):
    """D_ell in µK² at the multipoles `ell`, with either `sigma` or a full `covariance`.

    A mock also records its `survey`'s name, and the `truth`, `setup` and `template` that `fit`
    then uses by default. `origin` says where the numbers came from.
    """

    ell: Any
    d_ell: Any
    covariance: Any
    truth: dict[str, Any]
    origin: str = eqx.field(static=True)
    survey: str | None = eqx.field(static=True)
    setup: Setup | None = eqx.field(static=True)
    template: str | None = eqx.field(static=True)

    def __init__(
        self,
        ell: Any,
        d_ell: Any,
        sigma: Any = None,
        *,
        covariance: Any = None,
        truth: Mapping[str, Any] | None = None,
        origin: str = "band powers given by the user",
        survey: str | None = None,
        setup: Setup | None = None,
        template: str | None = None,
    ) -> None:
        self.ell, self.d_ell = on_host(as_floats(ell)), on_host(as_floats(d_ell))
        if self.ell.ndim != 1 or not 1 <= self.ell.size <= MAX_BANDS:
            raise InputError(
                f"ell must list 1 to {MAX_BANDS} multipoles; its shape is {self.ell.shape}"
            )
        _require_shape("d_ell", self.d_ell, self.ell.shape)
        enforce([positive("ell", self.ell), finite("d_ell", self.d_ell)])
        if (sigma is None) == (covariance is None):
            raise InputError("give either sigma or covariance")
        if covariance is None:
            sigma = on_host(as_floats(sigma))
            _require_shape("sigma", sigma, self.ell.shape)
            enforce([positive("sigma", sigma)])
            self.covariance = namespace(sigma).diag(sigma**2)
        else:
            self.covariance = on_host(as_floats(covariance))
            _require_shape("covariance", self.covariance, self.ell.shape * 2)
            if not is_traced(self.covariance):
                _check_covariance(self.covariance)
        self.truth = {name: as_floats(value) for name, value in (truth or {}).items()}
        self.origin, self.survey, self.setup, self.template = origin, survey, setup, template

    @property
    def sigma(self) -> Any:
        return self.covariance.diagonal(axis1=-2, axis2=-1) ** 0.5

    @classmethod
    def read(cls, path: PathLike, *, covariance: PathLike | None = None) -> "Bandpowers":
        """From a text table of ell, D_ell and sigma. `covariance` is a file with a square matrix.

        With a covariance the sigma column is optional, and must agree with its diagonal.
        """
        columns = tables.read_columns(path, needs_sigma=covariance is None, max_rows=MAX_BANDS)
        sigma = columns.pop("sigma", None)
        errors = {"sigma": sigma}
        if covariance is not None:
            errors = {"covariance": tables.read_matrix(covariance, max_rows=MAX_BANDS)}
        try:
            data = cls(**columns, **errors, origin=f"the file {path}")  # type: ignore[arg-type]
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if sigma is not None and not np.allclose(sigma, data.sigma, rtol=0.05, atol=0):
            raise InputError(f"{path}: sigma is not the root of the diagonal of {covariance}")
        return data

    def write(self, path: PathLike, *, covariance: PathLike | None = None) -> None:
        """As `read` takes them. Correlated bands need the `covariance` file too."""
        if covariance is None and np.count_nonzero(self.covariance) > self.ell.size:
            raise InputError("these bands are correlated: name a covariance file as well")
        stamp = f"jaxksz band powers, format version {tables.FORMAT_VERSION}, from {self.origin!a}"
        with replacing(path) as scratch:
            rows = np.column_stack([self.ell, self.d_ell, self.sigma])
            np.savetxt(
                scratch, rows, "%.17g", ",", header=f"# {stamp}\nell,D_ell,sigma", comments=""
            )
            if covariance is not None:
                with replacing(covariance) as matrix:
                    np.savetxt(matrix, self.covariance, "%.17g", ",", header=stamp)


def _require_shape(name: str, array: Any, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but {shape[0]} multipoles need {shape}")


def _check_covariance(covariance: np.ndarray) -> None:
    enforce([finite("the covariance", covariance)])
    variance = covariance.diagonal()
    if (variance <= 0).any():
        raise InputError(
            f"the covariance is not positive definite: a variance is {variance.min():g}"
        )
    correlation = covariance / np.sqrt(np.outer(variance, variance))
    if abs(correlation - correlation.T).max() > 1e-4:
        raise InputError("the covariance is not symmetric")
    if np.linalg.eigvalsh(correlation)[0] <= 1e-12:
        raise InputError("the covariance is not positive definite")
