"""The kSZ integral against NumPy quadrature: `python -m benchmarks.integral`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxksz as jk
from benchmarks.peers import grid_quadrature
from benchmarks.timing import cold_and_warm, once, show
from tests.references import quadrature
from tests.support import ELL

POINT = [7.0, 5.5, 3.7, 0.1]


def patchy(p, ell=ELL):
    return jk.ksz_spectrum(
        ell, jk.PowerLawHistory(p[0], p[1]), jk.GorceElectrons(p[2], p[3])
    ).patchy


def main():
    camb = quadrature.CambCosmology()
    exact = quadrature.spectrum(
        camb, ELL, quadrature.power_law(*POINT[:2]), quadrature.gorce(*POINT[2:]), POINT[1], 20
    )
    peers = {}
    for name, tuned in (("splines", False), ("tuned", True)):
        call = partial(grid_quadrature.patchy, camb, ELL, *POINT, tuned=tuned)
        peers[name] = min((once(call) for _ in range(3)), key=lambda timed: timed[0])

    point, gradient = jnp.array(POINT), jax.value_and_grad(lambda p: patchy(p).sum())
    cases = {
        "eager (late too)": (patchy, POINT, 1),
        "jit": (jax.jit(patchy), point, 1),
        "jit, value and gradient": (jax.jit(gradient), point, 1),
    }
    for count in (100, 1000, 10_000):
        batch = point * np.random.default_rng(0).uniform(0.9, 1.1, (count, 4))
        cases[f"vmap of {count}"] = jax.jit(jax.vmap(patchy)), batch, count
        if count < 10_000:
            cases[f"vmap of {count}, with gradient"] = jax.jit(jax.vmap(gradient)), batch, count
    rows = [["", "cold s", "warm us each", *(f"x {name}" for name in peers)]]
    for name, (function, argument, count) in cases.items():
        cold, warm = cold_and_warm(function, argument)
        ratios = [f"{seconds * count / warm:,.0f}" for seconds, _ in peers.values()]
        rows.append([name, f"{cold:.2f}", f"{1e6 * warm / count:.1f}", *ratios])
    show("14 patchy multipoles", rows)

    rows = [
        [name, f"{seconds:.2f}", f"{abs(result / exact - 1).max():.2%}"]
        for name, (seconds, result) in peers.items()
    ]
    ours = ["jaxksz", "", f"{abs(patchy(POINT) / exact - 1).max():.2%}"]
    show("The peers", [["", "s", "worst error"], *rows, ours])
    cold, warm = cold_and_warm(jax.jit(patchy), point, jnp.arange(100.0, 20_001))
    print(f"\nEvery multipole from 100 to 20,000, jit: {cold:.2f} s cold, {1e3 * warm:.2f} ms warm")


if __name__ == "__main__":
    main()
