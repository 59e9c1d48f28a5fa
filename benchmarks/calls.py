"""The other public calls, which have no peer: `python -m benchmarks.calls`."""

import jax
import numpy as np

import jaxksz as jk
from benchmarks.timing import cold_and_warm, show
from tests.support import ELL, INTERIOR


def main():
    emulator, stand_in = jk.Emulator.load(), jk.StandIn.load()
    z, k = np.linspace(5, 16, 40), np.geomspace(0.025, 2.2, 10)
    x_hii = np.asarray(jk.TanhHistory(7.5, 1).x_hii(z))
    p_ee = np.asarray(jk.GorceElectrons(3.7, 0.1).power(k, z, x_hii, jk.planck18()))

    def from_tables(scale):
        tables = jk.TabulatedHistory(z, x_hii), jk.TabulatedElectrons(k, z, scale * p_ee)
        return jk.ksz_spectrum(ELL, *tables).patchy

    calls = {
        "emulator": lambda f: emulator(INTERIOR | {"f_esc": f}, ELL).patchy,
        "mock": lambda f: jk.mock(INTERIOR | {"f_esc": f}).sigma,
        "optical_depth": lambda f: jk.optical_depth(jk.TanhHistory(7 + f)),
        "ksz_spectrum of tables": from_tables,
        "stand-in": lambda f: stand_in(INTERIOR | {"f_esc": f}, ELL).patchy,
    }
    rows = [["cold s / warm us each", "eager", "jit", "jit of grad", "vmap of 1000"]]
    for name, call in calls.items():
        ways = [
            (call, 0.2),
            (jax.jit(call), 0.2),
            (jax.jit(jax.grad(lambda f, call=call: call(f).sum())), 0.2),
            (jax.jit(jax.vmap(call)), np.linspace(0.1, 0.4, 1000)),
        ]
        timed = [(*cold_and_warm(*way, seconds=0.5), np.size(way[1])) for way in ways]
        rows.append(
            [name, *(f"{cold:.1f} / {1e6 * warm / count:.1f}" for cold, warm, count in timed)]
        )
    show("Other calls", rows)

    rows = [["bands", "cold s", "warm s"]]
    for bands in (5, 14, 100, 2000):
        data = jk.mock(INTERIOR, ell=np.linspace(1500, 9500, bands))
        timed = cold_and_warm(lambda data: jk.fit(data, key=jax.random.key(0)), data)
        rows.append([bands, *(f"{seconds:.2f}" for seconds in timed)])
    show("fit", rows)


if __name__ == "__main__":
    main()
