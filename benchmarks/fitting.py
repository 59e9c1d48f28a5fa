"""One fit against zeus, and the whole forecast: `python -m benchmarks.fitting`."""

import itertools
import sys

import jax
import numpy as np

import jaxksz as jk
from benchmarks.timing import command, in_new_process, once, show

ESS = 10_000


def ours(data, seed=0):
    return once(lambda: jk.fit(data, key=jax.random.key(seed), ess=ESS))


def forecast():
    fits, seconds, memory = command("forecast")
    print(
        f"jaxksz forecast: {seconds:.1f} s, {memory:.2f} GB,"
        f" at least {min(fit['ess_min'] for fit in fits):.0f} effective samples,"
        f" R-hat at most {max(fit['r_hat_max'] for fit in fits):.3f},"
        f" {sum(fit['divergences'] for fit in fits)} divergences"
    )


def main():
    forecast()
    from benchmarks.peers import zeus_fit

    rows = [
        ["", "zeus ESS/s", "ESS/s", "x warm", "zeus s", "cold s", "x cold", "worst shift/sigma"]
    ]
    for setup, survey in itertools.product(("paper", "optimistic"), ("so-lat", "stage4")):
        data = jk.loreli_mock(setup=setup, survey=survey)
        burn_in, peer_rate, peer = zeus_fit.run(data)
        runs = [ours(data, seed) for seed in range(6)][1:]
        rate = np.median([posterior.diagnostics.ess_min / seconds for seconds, posterior in runs])
        samples = runs[0][1].samples
        shift = max(abs(x.mean() - samples[name].mean()) / x.std() for name, x in peer.items())
        (cold,), peer_seconds = (
            in_new_process("benchmarks.fitting", setup, survey),
            burn_in + ESS / peer_rate,
        )
        warm = [f"{peer_rate:.0f}", f"{rate:.0f}", f"{rate / peer_rate:.0f}"]
        start = [f"{peer_seconds:.1f}", f"{cold:.1f}", f"{peer_seconds / cold:.1f}"]
        rows.append([f"{setup}, {survey}", *warm, *start, f"{shift:.2f}"])
    show(f"One fit of {ESS:,} effective samples", rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(ours(jk.loreli_mock(setup=sys.argv[1], survey=sys.argv[2]))[0])
    else:
        main()
