"""What a mock remembers of the model that made it. Band powers with no such record are the sky."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

import equinox as eqx
import jax
import numpy as np

from .._core.checks import is_traced
from ..errors import InputError
from ..models.library import MODELS, as_model
from ..models.model import Model
from .late import TEMPLATES

# How a mock's `origin` ends, which is all that a file without a `tag` says of it.
_ORIGIN = re.compile(
    r"a mock (?:from (?:the emulator of: )?|on a run of: |on (?=the real ))(.*?)(; its errors .*)?$"
)


@dataclasses.dataclass(frozen=True)
class MadeBy:
    """`given` is the model as the user gave it, or None if only its `name` is known.

    `sky` says that the mock imitates the sky. `held` is the values of the parameters that fits
    hold, for a mock whose file has left its other true values behind.
    """

    name: str
    given: Any = dataclasses.field(default=None, compare=False)
    sky: bool = False
    held: tuple[tuple[str, float], ...] = ()
    # Compiled functions must tell apart two models that have one name.
    identity: Any = None

    @classmethod
    def of(cls, model: Model, given: Any, sky: bool = False) -> "MadeBy":
        if given is None or (isinstance(given, str) and given in MODELS):
            return cls(model.name, given or "stand-in", sky, identity=given or "stand-in")
        if is_traced(*jax.tree.leaves(model)):
            return cls(model.name, sky=sky, identity="traced")
        return cls(model.name, given, sky, identity=given if isinstance(given, str) else id(given))

    @classmethod
    def from_origin(cls, origin: str) -> "MadeBy | None":
        if not (found := _ORIGIN.search(origin)):
            return None
        is_real_run = found[1].startswith("the real spectrum of LoReLi")
        return cls.of(as_model(), None) if is_real_run else cls(found[1])

    @classmethod
    def shared(cls, records: "list[MadeBy | None]") -> "MadeBy | None":
        """For a stack of band powers, whose held values join their truths."""
        known = [dataclasses.replace(own, held=()) for own in records if own is not None]
        if not known:
            return None
        if len(known) < len(records):
            raise InputError("a stack cannot mix mocks with real data")
        first, *others = dict.fromkeys(known)
        if all(first._is_like(other) for other in others):
            return first
        return cls("several models", identity="unknown")

    def _is_like(self, other: "MadeBy") -> bool:
        if self.given is None or other.given is None or self.sky != other.sky:
            return False
        return bool(eqx.tree_equal(self.model(), other.model()))

    def model(self) -> Model:
        if self.given is not None:
            return as_model(self.given)
        if (found := self._bundled()) is None:
            raise InputError(
                f"these band powers are a mock from a model that is not bundled ({self.name}):"
                " name it as the model, or name another"
            )
        return as_model(found[0]).for_sky() if found[1] else as_model(found[0])

    def _bundled(self) -> tuple[str, bool] | None:
        """Which of the library's models it is, and whether that was corrected for the sky."""
        if self.given is None and self.identity is not None:
            return None
        own = None if self.given is None else as_model(self.given)
        for key in MODELS:
            for corrected, model in enumerate((as_model(key), as_model(key).for_sky())):
                if model.name == self.name if own is None else eqx.tree_equal(model, own):
                    return key, bool(corrected)
        return None

    def __reduce__(self) -> Any:
        """A user's function may not pickle."""
        key, corrected = self._bundled() or (None, False)
        return MadeBy, (self.name, key, self.sky or corrected, self.held, key or "unknown")

    def tag(self, d_ell: Any, truth: Mapping[str, Any], template: Any) -> str:
        """One word for a file, which no spreadsheet splits. It holds no answer but what is held."""
        key, corrected = self._bundled() or ("", False)
        names = as_model(key).domain.held if key else ()
        held = dict(self.held) | {name: float(truth[name]) for name in names if name in truth}
        fields = {"model": key, "name": "" if key else self.name, "sky": int(self.sky or corrected)}
        fields |= {"template": template if template in TEMPLATES else "", "sum": np.sum(abs(d_ell))}
        return urlencode(fields | held)


def remembered(path: Any, tag: str, origin: str, d_ell: np.ndarray) -> dict[str, Any]:
    """`Bandpowers`' arguments that say where a file's numbers came from."""
    fields = {name.lower(): value for name, value in parse_qsl(tag)}
    if "observed" in fields:
        return {
            "origin": f"the file {path}: {fields.get('origin')}",
            "observed": fields["observed"],
        }
    if not tag:
        return {
            "origin": f"the file {path}",
            "made_by": MadeBy.from_origin(origin.rstrip("'\",;\t ")),
        }
    return {"origin": f"the file {path}"} | _mock(fields, d_ell)


def _mock(fields: dict[str, str], d_ell: np.ndarray) -> dict[str, Any]:
    """Nothing, if other numbers were put in place of the mock's."""
    try:
        if not np.isclose(float(fields["sum"]), np.sum(abs(d_ell)), rtol=1e-3):
            return {}
        sky = bool(int(fields["sky"]))
        if not (key := fields.get("model", "").lower()):
            made_by = MadeBy(fields["name"], sky=sky, identity="unknown")
        else:
            model = MODELS[key]()
            held = [(n, float(fields[n.lower()])) for n in model.domain.held if n.lower() in fields]
            made_by = MadeBy(model.name, key, sky, tuple(held), key)
    except KeyError, ValueError:
        raise InputError("its record of the mock's model is damaged: delete that line") from None
    return {"made_by": made_by, "template": fields.get("template", "").lower() or None}
