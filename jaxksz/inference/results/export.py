"""One fit's posterior in its file, and in ArviZ's container."""

import dataclasses
from collections import OrderedDict
from typing import Any

import numpy as np
from scipy.special import chdtrc

from ..._core.io import files
from ...observation.bandpowers import Bandpowers
from ...observation.provenance import remembered
from ...observation.setups import Setup
from ...observation.windows import Windows
from ...samplers.diagnostics import Diagnostics

_PLAIN_FIELDS = (
    *("fixed", "bounds", "template", "catalogue", "chi_squared", "p_value", "figures"),
    *("amplitudes", "assumptions", "foregrounds"),
)


def to_arviz(posterior: Any) -> Any:
    import arviz

    groups: dict[str, Any] = {
        "posterior": posterior.samples,
        "prior": {name: draws[None] for name, draws in posterior.prior_samples.items()},
        "sample_stats": {"diverging": posterior.diverging},
        "observed_data": {"band_powers": posterior.data.d_ell},
    }
    axes: dict[str, Any] = {"coords": {"ell": posterior.data.ell}, "dims": {"band_powers": ["ell"]}}
    converted = arviz.from_dict(groups, **axes)
    about = {
        "catalogue": posterior.catalogue,
        "data": posterior.data.origin,
        "setup": posterior.setup.name,
    }
    for part in (converted, converted.posterior):
        part.attrs.update(about, warnings="; ".join(posterior.warnings))
        part.attrs["prior_dominated"] = ", ".join(posterior.prior_dominated)
    return converted


def save(posterior: Any, path: files.PathLike) -> None:
    data = posterior.data
    arrays = {
        "samples": np.stack(list(posterior.samples.values())),
        "prior_samples": np.stack([posterior.prior_samples[name] for name in posterior.samples]),
        "diverging": posterior.diverging,
        "ell": data.ell,
        "d_ell": data.d_ell,
        "covariance": data.covariance,
    }
    if posterior.log_likelihood is not None:
        arrays["log_likelihood"] = posterior.log_likelihood
    if data.windows is not None:
        arrays |= {"window_ell": data.windows.ell, "window_weights": data.windows.weights}
    metadata = {name: getattr(posterior, name) for name in _PLAIN_FIELDS} | {
        "parameters": list(posterior.samples),
        "diagnostics": posterior.diagnostics._asdict(),
        "warnings": posterior.warnings,
        "mock": data.tag,
        "setup": dataclasses.asdict(posterior.setup),
        "data": {
            "origin": data.origin,
            "survey": data.survey,
            "template": data.template if isinstance(data.template, str) else None,
            "truth": {name: float(value) for name, value in data.truth.items()},
            "setup": data.setup and dataclasses.asdict(data.setup),
        },
    }
    files.write(path, "posterior", arrays, metadata)


def load(path: files.PathLike) -> dict[str, Any]:
    """The fields of a `Posterior`."""
    with files.reading(path, "posterior") as (arrays, metadata):
        names, about = metadata["parameters"], metadata["data"]
        about["setup"] = about["setup"] and Setup(**about["setup"])
        if "window_ell" in arrays:
            about["windows"] = Windows(arrays["window_ell"], arrays["window_weights"])
        data = Bandpowers.empty(about["origin"])
        if arrays["ell"].size:
            mock = remembered(path, metadata.get("mock", ""), about["origin"], arrays["d_ell"])
            about["made_by"] = mock.get("made_by")
            data = Bandpowers(
                arrays["ell"], arrays["d_ell"], covariance=arrays["covariance"], **about
            )
        plain = {name: x for name, x in metadata.items() if name in _PLAIN_FIELDS}
        count = data.ell.size + plain.get("figures", 0)
        # Files from 0.1.0 have the best chi-squared alone.
        plain.setdefault("p_value", float(chdtrc(count, max(plain["chi_squared"], 0))))
        return plain | {
            **{name: tuple(plain.get(name, ())) for name in ("assumptions", "foregrounds")},
            "samples": OrderedDict(zip(names, arrays["samples"], strict=True)),
            "known_prior": dict(zip(names, arrays["prior_samples"], strict=True)),
            "diverging": arrays["diverging"],
            "diagnostics": Diagnostics(**metadata["diagnostics"]),
            "log_likelihood": arrays.get("log_likelihood"),
            "data": data,
            "setup": Setup(**metadata["setup"]),
            "amplitudes": tuple(plain.get("amplitudes", ("a_hksz", "a_bias"))),
            "fixed": OrderedDict(plain["fixed"]),
        }
