"""A model's whole kSZ spectrum, at every multipole that a CMB pipeline asks for."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._core.arrays import as_floats, on_host
from .._core.checks import enforce, poison, replaced, within
from .._core.io.files import PathLike
from .._core.module import Module
from .._core.multipoles import interpolation
from ..errors import InputError
from ..models.library import as_model
from ..models.model import Model
from ..models.parametric import parametric_model
from ..models.prediction import Prediction
from ..observation.binning import nodes_between, shared_range
from ..observation.late import Template, late_template
from ..physics.ksz import ELL_MAX

_SWAMPED = 1000  # below this multipole, the primary CMB is hundreds of times the signal
# A pipeline has priors of its own, so these are nearly all that the physics allows.
_WIDE: dict[str, Any] = {
    "z_end": (2, 12),
    "lead": (0.01, 6),
    "log10_alpha0": (0, 7),
    "kappa": (0.005, 3),
}


class Foreground(Module):
    """`model` on `nodes` that span its range, with `a_hksz` of the template if it needs that."""

    model: Model
    nodes: tuple[float, ...] = eqx.field(static=True)
    template: Template = eqx.field(static=True)

    def __init__(
        self,
        model: Any = None,
        *,
        emulator: PathLike | None = None,
        template: Template = "gorce",
        sky: bool = True,
    ) -> None:
        """By default, the joint parametric model. `emulator` is a file, or "21cmfast"."""
        if emulator is None and model in (None, "joint", "parametric"):
            model = parametric_model(joint=model != "parametric", **_WIDE)
        model = as_model(model, emulator)
        if not model.smooth:
            raise InputError("a foreground is interpolated in ell, so its model must be smooth")
        self.model, self.template = model.for_sky() if sky else model, template
        low, high = shared_range(model, template)
        self.nodes = tuple(nodes_between(low, min(high, ELL_MAX)).tolist())

    @property
    def required(self) -> list[str]:
        own = [p.name for p in self.model.domain.parameters if p.held is None]
        return own + ["a_hksz"] * self.model.needs_template

    @property
    def held(self) -> dict[str, float]:
        return self.model.domain.held

    def __call__(self, parameters: Mapping[str, Any]) -> Prediction:
        """At the nodes. Held parameters can be left out."""
        values = self.held | dict(parameters)
        if missing := [name for name in self.required if name not in values]:
            raise InputError(f"the model needs a value for {', '.join(missing)}")
        a_hksz = values.pop("a_hksz") if self.model.needs_template else None
        signal = jax.tree.map(on_host, self.model(values, self.nodes))
        if a_hksz is None:
            return signal
        enforce([allowed := within("a_hksz", a_hksz, 0, 100)])
        late = a_hksz * late_template(self.nodes, self.template)
        return replaced(signal, late=poison(late, allowed.holds))

    def weights(self, ell: Any) -> np.ndarray:
        """From the nodes to `ell`. Below the first node, D_ell is in proportion to ell."""
        ell, first = np.asarray(as_floats(ell)), self.nodes[0]
        lowest = 0 if first <= _SWAMPED else first
        enforce([within("ell", ell, lowest, self.nodes[-1], "the model's range")])
        inside = np.maximum(ell, first)
        return interpolation(self.nodes, inside) * (ell / inside)[..., None]
