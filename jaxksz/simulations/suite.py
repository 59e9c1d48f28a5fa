"""Measure each run of a suite once, here or on a Dask cluster, and keep what is finished."""

import dataclasses
import hashlib
import itertools
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from .._core.io.files import FORMAT_VERSIONS
from ..errors import InputError
from .boxes.run import Run
from .measurement import Measurement, measure
from .readers.source import Source

_QUEUED = 2000  # runs on a cluster at a time

Outcome = Measurement | InputError


@dataclasses.dataclass(frozen=True)
class Method:
    """All that a measurement depends on, beside the run's files."""

    box_mpc: Any
    bins: int | None
    velocities: bool
    x64: bool

    def __call__(self, source: Source) -> Outcome:
        try:
            with jax.enable_x64(self.x64):
                run = source.open(self.box_mpc, self.bins)
                if isinstance(run, Run):
                    return measure(run, bins=self.bins, velocities=self.velocities)
                return run
        except InputError as error:
            return InputError(str(error))  # a traceback would keep the cubes alive
        except OSError as error:
            return InputError(f"{error.filename or source.id}: {error.strerror or error}")
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
                raise
            return InputError(f"{source.id}: there is too little memory to measure it")


def measure_all(
    sources: list[Source], method: Method, folder: Path | None, client: Any
) -> Generator[tuple[int, Outcome]]:
    """Each source's place and outcome, in any order. `folder` keeps them for the next job."""
    records: dict[int, Path | None] = {}
    recipe = repr((version("jaxksz"), FORMAT_VERSIONS["measurement"], method))
    for index, source in enumerate(sources):
        record = folder / _record_name(source, recipe) if folder and source.keep else None
        if (earlier := _recall(record)) is not None:
            yield index, earlier
        else:
            records[index] = record
    tasks = ((index, sources[index]) for index in records)
    if client is None:
        outcomes: Iterable[Any] = ((index, method(source)) for index, source in tasks)
    else:
        outcomes = _on_cluster(client, method, tasks)
    for index, outcome in outcomes:
        if (record := records[index]) and isinstance(outcome, Measurement):
            record.parent.mkdir(exist_ok=True)
            record.unlink(missing_ok=True)  # one that is here could not be read
            outcome.save(record)
        yield index, outcome


def _record_name(source: Source, recipe: str) -> str:
    """It changes with the recipe, and with the name, size or date of any of the run's files."""
    digest = hashlib.sha256(recipe.encode())
    for path in (*source.paths, *source.also_reads):
        with suppress(OSError):  # the reader will say what is wrong
            for file in sorted(path.iterdir()) if path.is_dir() else [path]:
                status = file.stat()
                digest.update(os.fsencode(file.absolute()))
                digest.update(b"\0%d %d\0" % (status.st_size, status.st_mtime_ns))
    return f"{digest.hexdigest()[:32]}.run"


def _recall(record: Path | None) -> Measurement | None:
    with suppress(InputError):  # one that is absent or damaged is measured again
        return Measurement.load(record) if record else None
    return None


def _on_cluster(
    client: Any, method: Method, tasks: Iterator[tuple[int, Source]]
) -> Iterator[tuple[int, Outcome]]:
    from distributed import KilledWorker, as_completed

    running, waiting = dict[Any, tuple[int, Source]](), as_completed(loop=client.loop)

    def submit(count: int) -> None:
        for index, source in itertools.islice(tasks, count):
            future = client.submit(method, source, pure=False)
            running[future] = index, source
            waiting.add(future)

    submit(_QUEUED)
    try:
        for future in waiting:
            index, source = running.pop(future)
            submit(1)
            try:
                outcome = future.result()
            except KilledWorker, MemoryError:
                outcome = InputError(f"{source.id}: its worker died, or ran out of memory")
            yield index, outcome
    finally:
        client.cancel(list(running))
