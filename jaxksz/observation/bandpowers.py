"""Measured or mock band powers of the total kSZ spectrum."""

import io
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlencode

import equinox as eqx
import jax
import numpy as np

from .._core.arrays import POWER, as_dict, as_floats, on_host, parameter
from .._core.checks import enforce, finite, is_traced, positive, replaced, require_type
from .._core.io import writing
from .._core.io.files import PathLike, naming
from .._core.io.tables import FORMAT_VERSION, STAMP, TAG
from .._core.io.text import Block, Printed
from .._core.module import Module
from .._core.numerics import namespace
from ..errors import InputError
from .late import Template
from .provenance import MadeBy, remembered
from .readers.band_tables import MAX_BANDS, read_table
from .setups import Setup
from .windows import Windows

MAX_INLINE = 250  # bands whose covariance fits in a table of 2 MiB
_LISTED = 20  # bands in a printed table
MAX_COVARIANCE_ENTRIES = 2**26  # in a stack whose members each have their own


@jax.tree_util.register_pytree_node_class
class Multipoles:
    """Those that are known stay so under `jit` and `vmap`, since a fit is set up from them."""

    def __init__(self, values: Any) -> None:
        self.values = values

    def tree_flatten(self) -> tuple[tuple[Any, ...], bytes | None]:
        if isinstance(self.values, np.ndarray) and self.values.ndim == 1:
            return (), self.values.astype(float).tobytes()
        return (self.values,), None

    @classmethod
    def tree_unflatten(cls, known: bytes | None, leaves: Any) -> "Multipoles":
        return cls(leaves[0] if known is None else np.frombuffer(known).copy())


class Bandpowers(Printed, Module):
    """D_ell in µK² at the multipoles `ell`, with either `sigma` or a full `covariance`.

    A mock also records its `survey`'s name, and the `truth`, `setup` and `template` that `fit`
    then uses by default, and the model that it was `made_by`. All other band powers are fitted as
    the real sky. `origin` says where the numbers came from, and `observed` names any sky that they
    share with a published figure. With `windows`, a model is averaged over each band; without, it
    is taken at `ell`.

    For `fit_many`, `d_ell` can be a stack, of shape (fit, band). Its errors and its true values are
    then either shared, or have that first axis too. Indexing a stack takes members of it.
    """

    multipoles: Multipoles
    d_ell: Any
    covariance: Any
    truth: dict[str, Any]
    origin: str = eqx.field(static=True)
    observed: str = eqx.field(static=True)
    survey: str | None = eqx.field(static=True)
    setup: Setup | None = eqx.field(static=True)
    template: Template | None = eqx.field(static=True)
    made_by: MadeBy | None = eqx.field(static=True)
    windows: Windows | None = eqx.field(static=True)

    def __init__(
        self,
        ell: Any,
        d_ell: Any,
        sigma: Any = None,
        *,
        covariance: Any = None,
        windows: Windows | None = None,
        truth: Mapping[str, Any] | None = None,
        origin: str = "band powers given by the user",
        observed: str = "",
        survey: str | None = None,
        setup: Setup | None = None,
        template: Template | None = None,
        made_by: MadeBy | None = None,
    ) -> None:
        self.multipoles = Multipoles(on_host(as_floats(ell, name="ell")))
        self.d_ell = on_host(as_floats(d_ell, POWER, "d_ell"))
        if self.ell.ndim != 1 or not 1 <= self.ell.size <= MAX_BANDS:
            raise InputError(
                f"ell must list 1 to {MAX_BANDS} multipoles; its shape is {self.ell.shape}"
            )
        stacked = self.d_ell.shape[:-1][:1]
        if stacked == (0,):
            raise InputError("this stack of band powers is empty")
        _require_shape("d_ell", self.d_ell, self.ell.shape, stacked)
        enforce([positive("ell", self.ell), finite("d_ell", self.d_ell)])
        if (sigma is None) == (covariance is None):
            raise InputError("give either sigma or covariance")
        if covariance is None:
            sigma = on_host(as_floats(sigma, POWER, "sigma"))
            _require_shape("sigma", sigma, self.ell.shape, stacked)
            enforce([positive("sigma", sigma)])
            _require_room(sigma.size * self.ell.size)
            self.covariance = sigma[..., None] ** 2 * np.eye(self.ell.size)
        else:
            self.covariance = on_host(as_floats(covariance, "uK**4", "covariance"))
            _require_shape("covariance", self.covariance, self.ell.shape * 2, stacked)
            if not is_traced(self.covariance):
                check_covariance(self.covariance)
        self.truth = {name: parameter(name, value) for name, value in as_dict(truth).items()}
        for name, value in self.truth.items():
            _require_shape(f"the true {name}", value, (), stacked)
        self.origin, self.survey, self.setup, self.template = origin, survey, setup, template
        require_type("windows", windows, Windows | None, "Windows")
        if windows is not None and not is_traced(self.ell):
            windows.check_centres(self.ell)
        self.windows, self.made_by, self.observed = windows, made_by, observed

    @property
    def ell(self) -> Any:
        """The bands' multipoles."""
        return self.multipoles.values

    @classmethod
    def empty(cls, origin: str) -> "Bandpowers":
        """For a fit to measurements alone."""
        blank = cls([1.0], [0.0], [1.0], origin=origin)
        return replaced(
            blank,
            multipoles=Multipoles(np.zeros(0)),
            d_ell=np.zeros(0),
            covariance=np.zeros((0, 0)),
        )

    def with_band(self, ell: float, d_ell: float, sigma: float) -> "Bandpowers":
        """With one more band, of no width and independent of the others."""
        xp, last = namespace(self.ell, self.d_ell, self.covariance), (0, 1)
        corner = np.diag(np.append(np.zeros(self.ell.size), sigma**2))
        rows, matrices = [(0, 0)] * self.is_stack, [(0, 0)] * (self.covariance.ndim - 2)
        return replaced(
            self,
            multipoles=Multipoles(namespace(self.ell).append(self.ell, ell)),
            d_ell=xp.pad(self.d_ell, [*rows, last], constant_values=d_ell),
            covariance=xp.pad(self.covariance, [*matrices, last, last]) + corner,
            windows=self.windows and self.windows.with_point(ell),
        )

    def between(self, ell_min: float = 0, ell_max: float = np.inf) -> "Bandpowers":
        """The bands whose `ell` is in this range, ends included, with their errors and windows."""
        whole = Bandpowers.stack(self) if self.is_stack else self
        kept = np.flatnonzero((whole.ell >= ell_min) & (whole.ell <= ell_max))
        if not kept.size:
            raise InputError(f"no band has its ell from {ell_min:g} to {ell_max:g}")
        return replaced(
            whole,
            multipoles=Multipoles(whole.ell[kept]),
            d_ell=whole.d_ell[..., kept],
            covariance=whole.covariance[..., kept[:, None], kept],
            windows=self.windows and Windows(self.windows.ell, self.windows.weights[kept]),
        )

    @property
    def sigma(self) -> Any:
        """The root of the covariance's diagonal, in µK²."""
        return self.covariance.diagonal(axis1=-2, axis2=-1) ** 0.5

    @property
    def is_stack(self) -> bool:
        """Whether `d_ell` has a first axis of fits."""
        return self.d_ell.ndim > 1

    @classmethod
    def stack(cls, data: "Bandpowers | Iterable[Bandpowers]") -> "Bandpowers":
        """One stack, from a list of band powers or from what `jax.vmap(mock)` returns."""
        members = (
            [data] if isinstance(data, Bandpowers) or not isinstance(data, Iterable) else [*data]
        )
        if not members or not all(isinstance(member, Bandpowers) for member in members):
            raise InputError("data must be a stack of Bandpowers, or a list of at least one")
        first = members[0]
        if len(members) == 1 and first.is_stack and first.ell.ndim == 1:
            return first
        ell = np.atleast_2d(first.ell)[0]
        for member in members:
            if member.ell.shape[-1] != ell.size or (np.asarray(member.ell) != ell).any():
                raise InputError("the members of a stack must have the same multipoles")
            for name in ("setup", "template", "windows"):
                if getattr(member, name) != getattr(first, name):
                    raise InputError(f"the members of a stack must have the same {name}")
            if member.known_values.keys() != first.known_values.keys():
                raise InputError("the members of a stack must have true values of the same names")
        made_by = MadeBy.shared([member.made_by for member in members])
        truths = [member.known_values for member in members]
        counts = [member.d_ell.size // ell.size for member in members]

        def joined(parts: Iterable[Any], *shape: int) -> np.ndarray:
            pairs = zip(parts, counts, strict=True)
            return np.concatenate([np.broadcast_to(part, (n, *shape)) for part, n in pairs])

        covariance = first.covariance
        if np.ndim(covariance) > 2 or any(np.any(m.covariance != covariance) for m in members):
            _require_room(sum(counts) * ell.size**2)
            covariance = joined((member.covariance for member in members), ell.size, ell.size)
        origin, *more = dict.fromkeys(member.origin for member in members)
        return cls(
            ell,
            joined((member.d_ell for member in members), ell.size),
            covariance=covariance,
            truth={name: joined(own[name] for own in truths) for name in truths[0]},
            origin=origin + f"; and {len(more)} more" * bool(more),
            survey=first.survey if all(m.survey == first.survey for m in members) else None,
            setup=first.setup,
            template=first.template,
            windows=first.windows,
            observed=first.observed,
            made_by=made_by,
        )

    def _blocks(self) -> list[Block]:
        stack = f"A stack of {len(self):,} sets of " if self.is_stack else ""
        survey = f", for the survey {self.survey}" if self.survey else ""
        title = f"{stack}{self.d_ell.shape[-1]} band powers{survey}, from {self.origin}"
        if self.is_stack or is_traced(self.ell, self.d_ell, self.covariance):
            return [title]
        bands = np.column_stack([self.ell, self.d_ell, self.sigma])
        rows = [[f"{ell:g}", f"{d_ell:.4g}", f"{sigma:.2g}"] for ell, d_ell, sigma in bands]
        if len(rows) > _LISTED:
            rows[_LISTED // 2 : -_LISTED // 2] = [["..."] * 3]
        return [title, [["ell", "D_ell [uK^2]", "sigma [uK^2]"], *rows]]

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if not self.is_stack:
            raise TypeError("only a stack of band powers has a length")
        return len(self.d_ell)

    def __getitem__(self, index: Any) -> "Bandpowers":
        if not self.is_stack:
            raise InputError("only a stack of band powers can be indexed: between cuts bands")
        whole = Bandpowers.stack(self)
        return Bandpowers(
            whole.ell,
            whole.d_ell[index],
            covariance=whole.covariance[index if whole.covariance.ndim > 2 else ...],
            truth={name: x[index] if x.ndim else x for name, x in whole.truth.items()},
            origin=self.origin,
            survey=self.survey,
            setup=self.setup,
            template=self.template,
            windows=self.windows,
            made_by=self.made_by,
            observed=self.observed,
        )

    @property
    def known_values(self) -> dict[str, Any]:
        """`truth`, and the held values that a mock's file has kept."""
        return dict(self.made_by.held if self.made_by else ()) | self.truth

    @property
    def tag(self) -> str:
        """What files keep of a mock's model, or of the sky that real data share."""
        if self.made_by:
            return self.made_by.tag(self.d_ell, self.truth, self.template)
        return (
            urlencode({"observed": self.observed, "origin": self.origin}) if self.observed else ""
        )

    @classmethod
    def read(
        cls, path: PathLike, *, covariance: PathLike | None = None, windows: PathLike | None = None
    ) -> "Bandpowers":
        """From a text table of ell, D_ell and sigma, in any layout that the manual lists.

        Args:
            covariance: a text or NumPy file with a square matrix. The sigma column is then
                optional, and must agree with its diagonal.
            windows: a file for `Windows.read`. It replaces the top hats of any edges in the table.
        """
        bands, matrix, table = read_table(path, covariance)
        averaged = (
            bands.windows if windows is None else Windows.read(windows).ordered_like(bands.ell)
        )
        with naming(path):
            return cls(
                bands.ell,
                bands.d_ell,
                bands.sigma if matrix is None else None,
                covariance=matrix,
                windows=averaged,
                **remembered(path, table.tag, table.stamp, bands.d_ell),
            )

    def write(
        self, path: PathLike, *, covariance: PathLike | None = None, windows: PathLike | None = None
    ) -> None:
        """As `read` takes them. A covariance goes in the same table, unless it has a file.

        Bands with windows need a file for those.
        """
        if self.is_stack:
            raise InputError("a table holds one set of band powers: index this stack first")
        inline = covariance is None and np.count_nonzero(self.covariance) > self.ell.size
        if inline and self.ell.size > MAX_INLINE:
            raise InputError(f"over {MAX_INLINE} correlated bands need a covariance file as well")
        if (windows is None) != (self.windows is None):
            raise InputError("name a windows file if, and only if, these bands have windows")
        # A reader of version 1 would take no notice of the covariance's columns.
        stamp = f"{STAMP} {FORMAT_VERSION if inline else 1}, from {self.origin!a}"
        columns = {"ell": self.ell, "D_ell": self.d_ell, "sigma": self.sigma}
        columns |= {f"cov_{i}": row for i, row in enumerate(self.covariance, 1) if inline}
        header = [stamp, *([f"{TAG} {tag}"] if (tag := self.tag) else []), ",".join(columns)]
        parts: list[Any] = [(path, list(columns.values()), "\n".join(header))]
        if covariance is not None:
            parts.append((covariance, self.covariance, stamp))
        if self.windows is not None and windows is not None:
            parts.append((windows, [self.windows.ell, *self.windows.weights], stamp))
        writing.write("band-power table", *((target, _csv(*table)) for target, *table in parts))


def _csv(columns: Any, header: str) -> bytes:
    content = io.BytesIO()
    np.savetxt(content, np.transpose(columns), "%.17g", ",", header=header, comments="")
    return content.getvalue()


def _require_shape(name: str, array: Any, shape: tuple[int, ...], stacked: tuple[int, ...]) -> None:
    allowed = dict.fromkeys([shape, stacked + shape])
    if array.shape not in allowed:
        raise InputError(
            f"{name} has shape {array.shape}, but these multipoles need"
            f" {' or '.join(map(str, allowed))}"
        )


def _require_room(entries: int) -> None:
    if entries > MAX_COVARIANCE_ENTRIES:
        raise InputError(
            f"this stack's covariances have {entries:,} entries, past the limit of"
            f" {MAX_COVARIANCE_ENTRIES:,}: give one covariance for all, or split the stack"
        )


def check_covariance(covariance: np.ndarray) -> None:
    enforce([finite("the covariance", covariance)])
    variance = covariance.diagonal(axis1=-2, axis2=-1)
    if (variance <= 0).any():
        raise InputError(
            f"the covariance is not positive definite: a variance is {variance.min():g}"
        )
    correlation = covariance / np.sqrt(variance[..., None] * variance[..., None, :])
    if abs(correlation - correlation.mT).max() > 1e-4:
        raise InputError("the covariance is not symmetric")
    if np.linalg.eigvalsh(correlation).min() <= 1e-12:
        raise InputError("the covariance is not positive definite")
