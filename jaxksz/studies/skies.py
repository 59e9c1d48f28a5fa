"""The default fit, on noisy skies that its model did not make.

No patchy signal here played a part in measuring that model's error.
"""

from typing import Any

import jax
import numpy as np

import jaxksz as jk

from .._core.numerics import host_generator
from ..models.library import as_model
from ..observation.late import TEMPLATES
from ..observation.measurements import PATCHY
from ..observation.setups import BAND_CENTRES
from ..simulations.model_error import DERIVED
from .simulated_skies import PatchySky, loreli_skies, suite_skies
from .study import Study, Table

_QUANTITIES = (*DERIVED, PATCHY)
_LATE_SHAPES = (*TEMPLATES, "other gas")
_NOISE = (0.02, 0.05, 0.2)  # of each band
_LATE_3000 = 1.5, 3.4  # µK², the range of published models
_BRIGHTEST = 4.0  # µK² of patchy signal, past which SPT rules a sky out


def run(key: jax.Array, *, mocks: int = 500) -> Study:
    rng, counts = host_generator(key), np.bincount(np.arange(mocks) % 3)
    sources = {
        "21cmFAST": suite_skies("test"),
        "real LoReLi II": loreli_skies(held_out=True),
        "parametric": _parametric_skies(rng, counts[2]),
    }
    inside, bias, poor, warnings = [], [], [], []
    labels: list[tuple[str, ...]] = []
    for number, (source, count) in enumerate(zip(sources, counts, strict=True)):
        cases = [(_LATE_SHAPES[i % 4], _NOISE[i % 3]) for i in range(count)]
        skies = [sources[source][i] for i in rng.integers(len(sources[source]), size=count)]
        data = [_observed(rng, sky, *case) for sky, case in zip(skies, cases, strict=True)]
        fits = jk.fit_many(data, key=jax.random.fold_in(key, number))
        covers, summary = fits.covers(0.95), fits.summary()
        inside.append([covers[name] for name in _QUANTITIES])
        bias.append([abs(summary[name].bias) for name in _QUANTITIES])
        poor.append(~fits.describes_data)
        labels += [(source, f"{late} late signal", f"{noise:.0%} errors") for late, noise in cases]
        warnings += [f"{source}: {text}" for text in fits.diagnostics.warnings_for_stack()]

    groups = {
        name: (row == name) for row in np.transpose(labels) for name in dict.fromkeys(row.tolist())
    }

    def table(columns: Any, summarise: Any) -> Table:
        return {
            name: dict(zip(_QUANTITIES, summarise(columns[:, rows], axis=1).tolist(), strict=True))
            for name, rows in groups.items()
        }

    flagged = {name: {"%": 100 * np.hstack(poor)[rows].mean()} for name, rows in groups.items()}
    return Study(
        [
            f"Model: {fits.catalogue}",
            f"{mocks} noisy mocks. The real LoReLi II spectra have the stand-in's histories",
        ],
        {
            "% of truths inside the shortest 95% interval": table(100 * np.hstack(inside), np.mean),
            "The worst miss, in sigma": table(np.hstack(bias), np.max),
            "Called a poor fit": flagged,
        },
        warnings,
    )


def _parametric_skies(rng: np.random.Generator, count: int) -> list[PatchySky]:
    model = as_model("parametric")
    points = model.domain.from_cube(rng.random((4 * count, len(model.domain.names))))
    found = model(points | model.domain.held, BAND_CENTRES)
    patchy, derived = np.asarray(found.patchy), np.transpose([found.derived[n] for n in DERIVED])
    allowed = np.flatnonzero(patchy[:, BAND_CENTRES == 3000] < _BRIGHTEST)
    return [PatchySky(BAND_CENTRES, patchy[row], derived[row]) for row in allowed]


def _late_shape(rng: np.random.Generator, name: str, ell: np.ndarray) -> np.ndarray:
    if name in TEMPLATES:
        return jk.late_template(ell, name)
    joint = as_model("joint")
    gas = joint.domain.from_cube(rng.random(len(joint.domain.names)))
    point = joint.domain.centre() | joint.domain.held | {n: gas[n] for n in ("k_f", "g")}
    late = np.asarray(joint(point, ell).late)
    return late / late[ell == 3000]


def _observed(rng: np.random.Generator, sky: PatchySky, late: str, noise: float) -> jk.Bandpowers:
    kept = np.isin(sky.ell, BAND_CENTRES)
    ell, patchy = sky.ell[kept], sky.patchy[kept]
    total = patchy + rng.uniform(*_LATE_3000) * _late_shape(rng, late, ell)
    truth = dict(zip(_QUANTITIES, [*sky.derived, patchy[ell == 3000].item()], strict=True))
    return jk.Bandpowers(ell, rng.normal(total, noise * total), noise * total, truth=truth)
