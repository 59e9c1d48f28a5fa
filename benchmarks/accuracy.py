"""The integral's worst errors against direct quadrature: `python -m benchmarks.accuracy`."""

import itertools

import numpy as np

import jaxksz as jk
from benchmarks.timing import show
from tests.references import quadrature


def main():
    camb, rng = quadrature.CambCosmology(), np.random.default_rng(1)
    ell = np.r_[100, 200, 350, np.arange(500, 2500, 110), np.geomspace(2500, 20_000, 8).round()]
    corners = list(itertools.product((5.5, 10), (0.01, 0.6), (3, 4.5), (0.04, 0.3)))
    worst = np.zeros(3)
    for z_mid, share, *bubbles in [*corners, *rng.uniform(corners[0], corners[-1], (34, 4))]:
        z_end = z_mid * (1 - share)
        history, x_hii = jk.PowerLawHistory(z_mid, z_end), quadrature.power_law(z_mid, z_end)
        ours, p_ee = (
            jk.ksz_spectrum(ell, history, jk.GorceElectrons(*bubbles)),
            quadrature.gorce(*bubbles),
        )
        ratios = (
            ours.patchy
            / quadrature.spectrum(camb, ell, x_hii, p_ee, z_end, history.redshift_at(1e-8).item()),
            ours.late / quadrature.spectrum(camb, ell, x_hii, p_ee, 0.005, z_end),
            jk.optical_depth(history) / quadrature.optical_depth(camb, x_hii),
        )
        worst = np.maximum(worst, [abs(ratio - 1).max() for ratio in ratios])
    title = f"Worst of 50 models at {ell.size} multipoles, in {ours.patchy.dtype}"
    show(title, [["patchy", "late", "tau"], [f"{error:.3%}" for error in worst]])


if __name__ == "__main__":
    main()
