"""Many fits against zeus and stock NUTS: `python -m benchmarks.calibration`, on a CPU or a GPU."""

import jax
import numpy as np

import jaxksz as jk
from benchmarks.peers import vmapped_nuts
from benchmarks.timing import command, once, show

KEY = jax.random.key(0)
ON_CPU = jax.default_backend() == "cpu"
ZEUS_FITS, NUTS_FITS, NUTS_BATCH = (8, 128, 32) if ON_CPU else (8, 10_000, 10_000)
_QUIET = {"setup": "optimistic", "progress": False}  # the set-up that the peers have


def commands():
    rows = [["", "s", "GB", "unconverged", "68%", "95%", "passed"]]
    cases = [(1000, "optimistic", "stage4"), (10_000, "optimistic", "stage4")]
    cases += [(1000, "optimistic", "so-lat"), (1000, "paper", "stage4"), (1000, "paper", "so-lat")]
    for fits, setup, survey in cases:
        found, seconds, memory = command(
            "sbc", "--fits", fits, "--setup", setup, "--survey", survey, "--quiet"
        )
        spans = (
            f"{min(shares.values()):.1%} to {max(shares.values()):.1%}"
            for shares in (found["coverage_68"], found["coverage_95"])
        )
        costs = f"{seconds:.1f}", f"{memory:.2f}", found["unconverged"]
        rows.append([f"{fits:,}, {setup}, {survey}", *costs, *spans, found["passed"]])
    show("jaxksz sbc, from a new process", rows)


def zeus_in_a_loop(mocks, centres):
    from benchmarks.peers import zeus_fit

    centres = np.array([centres[name] for name in zeus_fit.NAMES[:4]]).T
    runs = [zeus_fit.run(mocks[i], 2000, centres[i], burn_in=100) for i in range(ZEUS_FITS)]
    burn_in, rates, samples = zip(*runs, strict=True)
    stacked = jax.tree.map(lambda *parts: np.array(parts), *samples)
    return np.mean(burn_in), np.mean(rates), stacked


def main():
    if ON_CPU:  # on a GPU this process would hold the memory that the commands need
        commands()
    jk.sbc(fits=1000 if ON_CPU else 10_000, key=jax.random.key(1), **_QUIET)
    rows = [["", "s", "mean ESS", "least ESS"]]
    for fits in (10_000, 1000):
        seconds, report = once(lambda n: jk.sbc(fits=n, key=KEY, **_QUIET), fits)
        ess = report.diagnostics.ess_min
        rows.append([f"{fits:,} fits", f"{seconds:.2f}", f"{ess.mean():.0f}", f"{ess.min():.0f}"])
    show(f"sbc, warm, on {jax.devices()[0].device_kind}", rows)

    mocks = jk.prior_mocks(NUTS_FITS, key=KEY, setup="optimistic")
    ours = jk.fit_many(mocks, key=KEY).summary()
    # The peers start at the posterior's mean. From the prior, some NUTS chains never find it.
    centres = {name: estimate.mean for name, estimate in ours.items()}
    rows = [["", "s at equal ESS", "ratio", "s at 400 ESS", "ratio", "rms shift/sigma"]]
    for name, (warm_up, rate, samples) in {
        "zeus in a loop": zeus_in_a_loop(mocks, centres),
        "stock NUTS under vmap": vmapped_nuts.run(mocks, centres, NUTS_BATCH),
    }.items():
        shifts = [
            (x.mean(axis=(1, 2)) - ours[n].mean[: len(x)]) / ours[n].sigma[: len(x)]
            for n, x in samples.items()
        ]
        costs = (1000 * (warm_up + wanted / rate) for wanted in (ess.mean(), 400))
        cells = (f"{figure:.0f}" for cost in costs for figure in (cost, cost / seconds))
        rows.append([name, *cells, f"{np.sqrt(np.mean(np.square(shifts))):.3f}"])
    show("1,000 fits by each peer, without compilation", rows)


if __name__ == "__main__":
    main()
