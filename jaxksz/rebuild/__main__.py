"""Rebuild the bundled data. Each step reads what the steps before it left in `jaxksz/data`."""

import argparse
from functools import partial
from importlib import import_module
from pathlib import Path

from .._core.io.files import DATA

# Each step is the function of that name in the module given.
STEPS = {
    "figures": "figures",
    "cosmology": "camb_tables",
    "spectra_emulator": "camb_tables",
    "lensed_cmb": "camb_tables",
    "kernels": "kernels",
    "late_template": "models",
    "calibration": "calibration",
    "emulator": "models",
    "suite": "models",
    "errors": "errors",
    "wide_polynomials": "models",
}
# These need a folder from outside the package, so `all` skips them unless it is given.
SOURCES = {"figures": "figures_from", "suite": "cubes_in"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxksz.rebuild", description=__doc__)
    parser.add_argument("steps", nargs="+", choices=[*STEPS, "all"])
    parser.add_argument("--out", type=Path, default=DATA, help="write here instead")
    parser.add_argument("--figures-from", type=Path, help="the folder of published figures")
    parser.add_argument("--cubes-in", type=Path, help="the folder for 21cmFAST's cubes")
    options = parser.parse_args()
    sources = {name: getattr(options, option) for name, option in SOURCES.items()}
    for name, source in sources.items():
        if name in options.steps and not source:
            parser.error(f"{name} needs --{SOURCES[name].replace('_', '-')}")
    for name, module in STEPS.items():
        if not ({name, "all"} & {*options.steps} and sources.get(name, True)):
            continue
        step = getattr(import_module(f"{__package__}.{module}"), name)
        if name in sources:
            step = partial(step, source=sources[name])
        print(f"rebuilding {name}", flush=True)
        step(options.out)


if __name__ == "__main__":
    main()
