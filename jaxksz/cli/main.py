"""Run a command, and print its report or the cause of its failure."""

import gc
import json
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from .._core.io.text import printable
from ..errors import FitWarning, InputError, MissingExtra, SuiteWarning
from .arguments import COMMANDS, make_parser
from .cache import keep_compilations

BAD_INPUT = 2
# These run their compiled programs so briefly that optimising them fully costs more than it saves.
_OPTIMISATION = {
    "spectrum": 0,
    "predict": 0,
    "fisher": 0,
    "template": 0,
    "fit": 1,
    "forecast": 1,
    "extract": 1,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 0, 2 for bad input, 3 if a fit has not converged, or 4 if a run was damaged."""
    try:
        options = make_parser().parse_args(arguments)
        module = import_module(f".{COMMANDS[options.command]}", __package__)
        with warnings.catch_warnings():
            for category in FitWarning, SuiteWarning:  # the report carries them
                warnings.simplefilter("ignore", category)
            report = getattr(module, options.command)(options)
        text = json.dumps(report.json, indent=1, allow_nan=False) if options.json else report.text
        print(text, flush=True)
    except (InputError, MissingExtra, OSError) as error:
        print(f"jaxksz: error: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return 130
    for warning in report.warnings:
        print(f"jaxksz: warning: {warning}", file=sys.stderr)
    return report.status


def in_own_process() -> int:
    """`main`, free to set up JAX for this command alone."""
    gc.set_threshold(100_000)  # imports and tracing make many objects, and next to no garbage
    command = sys.argv[1] if sys.argv[1:] else ""
    if command in _OPTIMISATION:
        os.environ.setdefault(
            "XLA_FLAGS", f"--xla_backend_optimization_level={_OPTIMISATION[command]}"
        )
    if command in COMMANDS:
        keep_compilations()
    status = main()
    gc.freeze()  # or Python would search all of those objects on its way out
    return status
