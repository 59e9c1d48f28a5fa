"""The default model for real data: a parametric one that holds every simulation that we have."""

from typing import ClassVar

import numpy as np
from scipy.linalg import block_diag

from .._core.domain import Domain, Parameter, Strip
from .._core.io.files import bundled_table
from .._core.multipoles import interpolation
from .interpolation import Polynomials
from .model import Model
from .parametric import BUBBLES, PATCHY_NODES, Interpolated, Parametric, ParametricModel, Series

# Simulations differ a hundredfold in alpha0, but only twofold in the bubbles' dimensionless power,
# alpha0 kappa³. So that is the parameter.
_DOMAIN = Domain(
    (
        Parameter("z_mid", 4.15, 13.5),
        Parameter("z_end", 4.0, 8.5),
        Parameter(BUBBLES, -1.0, 2.0),
        Parameter("kappa", 0.02, 0.25, log=True),
    ),
    Strip("z_mid", "z_end", -1.0, 0.15, 5.0),
)


class WideModel(ParametricModel):
    """Its polynomials are bundled, so that the commonest fit need not compile the integral."""

    tolerance: ClassVar[float] = 3e-3  # a thirtieth of the model's own error

    def __init__(self) -> None:
        name = "a wide parametric model, after Gorce et al. 2020"
        super().__init__(Parametric(None, False), _DOMAIN, name, "wide")
        self.least_late = 1.25  # published models give 1.5 to 3.4 µK²

    __hash__ = Model.__hash__

    def polynomials(self, ell: tuple[float, ...], gas: tuple[str, ...]) -> Interpolated | None:
        if gas:
            return super().polynomials(ell, gas)
        table, ranges = bundled_table("wide_polynomials"), self.axes(gas)
        axes = Domain(tuple(ranges[name] for name in PATCHY_NODES if name in ranges))
        *cores, last = (table[f"core_{axis}"] for axis in range(len(axes.names)))
        # The last output is tau.
        outputs = block_diag(interpolation(tuple(table["ell"].tolist()), np.array(ell)), 1).T
        polynomials = Polynomials((*cores, last @ outputs), table["mean"] @ outputs)
        return Interpolated(Series(polynomials, axes))
