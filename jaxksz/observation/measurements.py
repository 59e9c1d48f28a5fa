"""Published figures, and users' own: measurements and limits."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .._core.arrays import as_floats, parameter
from .._core.checks import choose, enforce, finite, positive
from ..errors import InputError
from ..physics.cosmology.emulated import NEUTRINOS

TOTAL, PATCHY = SPECTRAL = "d_3000", "patchy_3000"
KSZ = "ksz_3000"  # the total, as fits to a telescope's spectra report it
_FRACTION = re.compile(r"x_(hii?)\(\s*(\d+\.?\d*)\s*\)", re.IGNORECASE)
# What the CMB measures nearly independently of its other parameters.
COMBINATIONS: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {
    "omega_m_h3": (("ombh2", "omch2", "H0"), lambda b, c, h: (b + c + NEUTRINOS) * h / 100),
    "damped_A_s": (("A_s", "tau"), lambda amplitude, tau: amplitude * np.e ** (-2 * tau)),
}


@dataclasses.dataclass(frozen=True)
class Limit:
    """A figure of a `Constraint`: the quantity is below `value`, or above it if not `upper`.

    The likelihood is the chance that a measurement with the error `sigma` falls on that side, so it
    is one half at `value`. For example, `Limit(0.06, 0.05)`, or `Limit(0.3, 0.1, upper=False)`.
    """

    value: float
    sigma: float
    upper: bool = dataclasses.field(default=True, kw_only=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Constraint:
    """Measured numbers, for `measurements=`.

    Args:
        figures: {quantity: figure}. A quantity is a parameter, a derived number, "x_hii(Z)" or
            "x_hi(Z)" for the ionised or neutral fraction at the redshift Z, or "d_3000" or
            "patchy_3000" for the total or patchy D_ell at ell = 3000, in µK². A figure is
            (value, sigma), (value, sigma below, sigma above) or a `Limit`.
        observed: the data behind it. Two constraints that share any are never combined, and one
            that names any makes a fit a fit to the sky.
        correlation: a matrix between the figures, in their order, if all are (value, sigma).

    Example:
        Constraint({"tau": (0.054, 0.007), "x_hi(7.5)": (0.5, 0.1, 0.2), "z_mid": Limit(8, 0.5)})
    """

    figures: Mapping[str, Any]
    name: str = "the user's constraint"
    observed: str = ""
    correlation: Any = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.figures, Mapping) or not self.figures:
            raise InputError("a constraint needs figures, as {quantity: (value, sigma)}")
        figures = {name: _checked(name, given) for name, given in self.figures.items()}
        object.__setattr__(self, "figures", figures)
        if self.correlation is None:
            return
        if any(isinstance(figure, Limit) or len(figure) > 2 for figure in figures.values()):
            raise InputError("only figures that are (value, sigma) can have a correlation")
        matrix, count = np.asarray(as_floats(self.correlation, name="correlation")), len(figures)
        if matrix.shape != (count, count) or not np.allclose(matrix.diagonal(), 1):
            raise InputError(f"correlation must be {count} by {count}, with ones on its diagonal")
        if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] < 1e-6:
            raise InputError("correlation must be symmetric and positive definite")
        object.__setattr__(self, "correlation", matrix)

    def __str__(self) -> str:
        listed = ", ".join(f"{name} {_spelt(figure)}" for name, figure in self.figures.items())
        return f"{self.name} ({listed}{'' if self.correlation is None else '; correlated'})"


def _checked(quantity: str, given: Any) -> Any:
    is_limit = isinstance(given, Limit)
    numbers = parameter(quantity, (given.value, given.sigma) if is_limit else given)
    if numbers.shape not in ((2,), (3,)):
        raise InputError(f"{quantity} needs a value and a sigma, or two sigmas; got {given}")
    enforce([finite(quantity, numbers[0]), positive(f"the sigma of {quantity}", numbers[1:])])
    return Limit(*numbers.tolist(), upper=given.upper) if is_limit else tuple(numbers.tolist())


def _spelt(figure: Any) -> str:
    if isinstance(figure, Limit):
        return f"{'<' if figure.upper else '>'} {figure.value:g} +- {figure.sigma:g}"
    return ("= {:g} +- {:g}" if len(figure) == 2 else "= {:g} -{:g} +{:g}").format(*figure)


# SPT-3G's field lies within the earlier surveys', so they see the same CMB and foregrounds.
SOUTH_POLE = "the South Pole Telescope's sky"
_TAU = {"tau": (0.0544, 0.0073)}
_LCDM = {
    "ombh2": (0.02237, 0.00015),
    "omch2": (0.12, 0.0012),
    "n_s": (0.9649, 0.0042),
    "omega_m_h3": (0.09633, 0.0003),
    "damped_A_s": (1.883e-9, 0.011e-9),
}
MEASUREMENTS = {
    "spt3g": Constraint({TOTAL: (1.75, 0.86)}, "SPT-3G D1, Chaubal et al. 2026", SOUTH_POLE),
    "spt": Constraint({TOTAL: (3.0, 1.0)}, "SPT, Reichardt et al. 2021", SOUTH_POLE),
    # They give 3.4 +0.5 -0.3. This Gaussian has the same 68% interval.
    "gorce22": Constraint({TOTAL: (3.5, 0.4)}, "SPT, as in Gorce et al. 2022", SOUTH_POLE),
    # Planck 2018 VI, Table 2: TT,TE,EE+lowE+lensing.
    "planck-tau": Constraint(_TAU, "Planck 2018", "Planck's maps"),
    "planck-lcdm": Constraint(_LCDM, "Planck 2018 without tau", "Planck's maps"),
    "planck": Constraint(_TAU | _LCDM, "Planck 2018", "Planck's maps"),
    "mcgreer15": Constraint(
        {"x_hi(5.6)": Limit(0.04, 0.05), "x_hi(5.9)": Limit(0.06, 0.05)},
        "Dark pixels, McGreer et al. 2015",
        "the dark pixels of 22 quasars",
    ),
    "davies18": Constraint(
        {"x_hi(7.09)": (0.48, 0.26, 0.26), "x_hi(7.54)": (0.60, 0.23, 0.20)},
        "Quasar damping wings, Davies et al. 2018",
        "the quasars J1120+0641 and J1342+0928",
    ),
    "wang20": Constraint(
        {"x_hi(7)": (0.70, 0.23, 0.20)},
        "A quasar's damping wing, Wang et al. 2020",
        "the quasar J0252-0503",
    ),
    "mason18": Constraint(
        {"x_hi(7)": (0.59, 0.15, 0.11)},
        "Lyman-alpha from galaxies, Mason et al. 2018",
        "Lyman-alpha emission at z = 7",
    ),
}
Measurements = str | Constraint | Iterable[str | Constraint]


def as_constraints(measurements: Measurements) -> tuple[Constraint, ...]:
    given: Any = measurements.split(",") if isinstance(measurements, str) else measurements
    named = [
        (item.name, item)
        if isinstance(item, Constraint)
        else (item, choose("measurement", str(item).strip().lower(), MEASUREMENTS))
        for item in (given if isinstance(given, Iterable) else [given])
    ]
    for (first, one), (second, other) in itertools.combinations(named, 2):
        if one is other:
            raise InputError(f"the measurement {first} is given twice")
        if one.observed and one.observed == other.observed:
            raise InputError(
                f"{first} and {second} share data ({one.observed}), so they cannot be combined"
            )
    return tuple(constraint for _, constraint in named)


def inputs_of(quantity: str) -> tuple[str, ...]:
    """The parameters, and the parts of a prediction, that it needs."""
    if quantity in SPECTRAL:
        return ("patchy",) if quantity == PATCHY else ()
    if _FRACTION.fullmatch(quantity):
        return ("history",)
    return COMBINATIONS[quantity][0] if quantity in COMBINATIONS else (quantity,)


def evaluate(quantity: str, prediction: Any, parameters: Mapping[str, Any]) -> Any:
    """The prediction's spectra must be at ell = 3000."""
    if quantity in SPECTRAL:
        return (prediction.patchy if quantity == PATCHY else prediction.total)[0]
    if fraction := _FRACTION.fullmatch(quantity):
        ionised = prediction.x_hii(float(fraction[2]))
        return ionised if fraction[1].lower() == "hii" else 1 - ionised
    known = {**prediction.derived, **parameters}
    names, formula = COMBINATIONS.get(quantity, ((quantity,), lambda value: value))
    return formula(*(known[name] for name in names))
