import json
import os
import subprocess
import sys
import time

import jax
import numpy as np

from jaxksz.text import table


def once(function, *arguments):
    """Seconds for one call, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result


def cold_and_warm(function, *arguments, seconds=1.5):
    """The first call's time, then the median of as many calls as fit in `seconds`."""
    cold, times = once(function, *arguments)[0], []
    while sum(times) < seconds or len(times) < 3:
        times.append(once(function, *arguments)[0])
    return cold, float(np.median(times))


def in_new_process(module, *arguments):
    """The numbers that `python -m module` prints last, with nothing compiled beforehand."""
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


def command(*arguments):
    """A `jaxksz` command from a new process: its JSON, its seconds and its peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "jaxksz", *map(str, arguments), "--json"], stdout=subprocess.PIPE
    )
    printed, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    return printed, time.perf_counter() - start, usage.ru_maxrss / 1e6


def show(title, rows):
    print(f"\n{title}\n{table([[str(cell) for cell in row] for row in rows])}", flush=True)
