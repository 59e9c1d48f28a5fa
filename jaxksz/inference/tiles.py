"""Work on a stack of fits, a tile at a time, on every core and every device.

A tile's size depends on the kind of device alone, and a short one is padded. So each fit meets the
same compiled arithmetic, and its result is the same to the last bit whatever else is in the stack.
"""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

Step = Callable[[Any, Any], Any]
"""From what all fits share, and a pytree with a first axis of fits, to such a pytree."""


@dataclasses.dataclass(frozen=True)
class Tiling:
    """`size` fits at a time on each of `devices`. With none, JAX's default device does the work."""

    size: int
    devices: tuple[Any, ...] = ()

    @classmethod
    def for_many(cls, *, few: bool = False) -> "Tiling":
        """A CPU's tile stays in its cache. A GPU's fills it, unless only a `few` fits are left."""
        return cls(16 if on_cpu() else 256 if few else 5120, tuple(jax.local_devices()))

    @property
    def chunk(self) -> int:
        """Fits enough to keep everything busy."""
        tiles = 32 * min(os.cpu_count() or 1, 32) if on_cpu() else 2 * len(self.devices)
        return self.size * tiles

    def compiled(self, step: Step) -> Step:
        return _compiled(step, self.devices if len(self.devices) > 1 else ())

    def eager_on_cpu(self, step: Step) -> Step:
        """For a step that takes NumPy too, which sorts faster than XLA does on a CPU."""
        return step if on_cpu() else self.compiled(step)

    def map(self, work: Callable[[Any], Any], stack: Any, rows: np.ndarray) -> Any:
        """`work` on tiles of these rows of `stack`, joined again on the host."""
        return joined(self.each(work, stack, rows))

    def each(self, work: Callable[[Any], Any], stack: Any, rows: np.ndarray) -> Iterator[Any]:
        size, x64 = self.size * max(len(self.devices), 1), jax.enable_x64.value

        def on_tile(start: int) -> Any:
            own = rows[start : start + size]
            padded = np.resize(own, size)
            with jax.enable_x64(x64):  # which a new thread would not inherit
                result = work(jax.tree.map(lambda leaf: leaf[padded], stack))
            return jax.tree.map(lambda leaf: leaf[: own.size], jax.device_get(result))

        yield on_tile(0)  # alone, so that no two threads compile the same program
        # A tile is too small for XLA to spread over a CPU's cores.
        with ThreadPoolExecutor(os.cpu_count() if on_cpu() else 1) as pool:
            yield from pool.map(on_tile, range(size, rows.size, size))


def joined(trees: Iterable[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@cache
def _compiled(step: Step, devices: tuple[Any, ...]) -> Step:
    if not devices:
        return jax.jit(step)
    by_fit = PartitionSpec("fit")
    sharded = partial(jax.shard_map, mesh=Mesh(np.array(devices), ("fit",)), check_vma=False)
    return jax.jit(sharded(step, in_specs=(PartitionSpec(), by_fit), out_specs=by_fit))
