"""Rebuild the bundled data. Each step reads what the steps before it left in `jaxksz/data`."""

import argparse
from functools import partial
from importlib import import_module
from pathlib import Path

from ..files import DATA

# Each step is the function of that name in the module given.
STEPS = {
    "figures": "figures",
    "cosmology": "camb_tables",
    "lensed_cmb": "camb_tables",
    "kernels": "kernels",
    "late_template": "models",
    "calibration": "calibration",
    "emulator": "models",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxksz.rebuild", description=__doc__)
    parser.add_argument("steps", nargs="+", choices=[*STEPS, "all"])
    parser.add_argument("--out", type=Path, default=DATA, help="write here instead")
    parser.add_argument("--figures-from", type=Path, help="the folder of published figures")
    options = parser.parse_args()
    if "figures" in options.steps and not options.figures_from:
        parser.error("figures needs --figures-from")
    for name, module in STEPS.items():
        if name not in options.steps and "all" not in options.steps:
            continue
        step = getattr(import_module(f"{__package__}.{module}"), name)
        if name == "figures":
            if not options.figures_from:
                continue
            step = partial(step, source=options.figures_from)
        print(f"rebuilding {name}", flush=True)
        step(options.out)


if __name__ == "__main__":
    main()
