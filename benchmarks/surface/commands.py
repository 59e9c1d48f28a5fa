"""Every command's arguments at a size, with the files that they name made in the current folder."""

from pathlib import Path

import numpy as np

import jaxksz as jk
from tests.references.mflike_mock import mock_file
from tests.runs import toy, write_stacked
from tests.support import INTERIOR, toy_catalogue


def lines(size):
    ell = np.linspace(1500, 9500, 14 * size)
    jk.mock(INTERIOR, ell=ell).write("bands.csv")
    toy_catalogue(1000 * size).save("catalogue.h5")
    for number in range(10 * size):
        write_stacked(Path(f"runs/{number}.h5"), toy(number), {"a": number})
    multipoles = f"--ell {','.join(map(str, ell))}"
    galaxies = ",".join(f"{name}={value}" for name, value in INTERIOR.items())
    return {
        "spectrum": f"--z-mid 7 --z-end 5.5 --log10-alpha0 3.7 --kappa 0.1 {multipoles}",
        "predict": f"--at {galaxies} {multipoles}",
        "forecast": "" if size == 1 else "--out results",
        "fisher": multipoles,
        "fit": "bands.csv",
        "extract": f"{mock_file(Path('spectra.fits'))} --out ksz.csv",
        "template": "--out template.dat",
        "sbc": f"--fits {100 * size} --quiet",
        "study": "variations" if size == 1 else "recovery",
        "reconstruct": "runs --out suite.h5 --quiet",
        "train": "catalogue.h5 --out emulator.h5",
    }
