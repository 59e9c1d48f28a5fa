"""The command line's arguments. Nothing here imports JAX, so that --help is quick."""

import argparse
from importlib.metadata import version
from typing import Any, NoReturn

from ..errors import InputError
from ..survey_names import CHANNEL_SURVEYS, ILC_SURVEYS

STUDIES = ("recovery", "variations", "misses", "real-runs", "suite-21cmfast", "tau-error", "skies")
# Each command is the function of that name in the module given.
COMMANDS = {
    **dict.fromkeys(("spectrum", "predict"), "models"),
    **dict.fromkeys(("fit", "forecast", "extract"), "fits"),
    **dict.fromkeys(("sbc", "study"), "calibration"),
    **dict.fromkeys(("fisher", "template"), "design"),
    **dict.fromkeys(("reconstruct", "train"), "suites"),
}
GALAXY_PARAMETERS = {
    "f_x": "the X-ray efficiency",
    "r_hs": "the hard X-ray fraction",
    "log10_tau_sf": "the star-formation time, in Gyr",
    "log10_m_min": "the lightest star-forming halo, in solar masses",
    "f_esc": "the escape fraction",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def _numbers(text: str) -> list[float]:
    return [_number(part) for part in text.split(",")]


def _names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _assignments(text: str) -> list[tuple[str, float]]:
    pairs = [part.rpartition("=") for part in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE,..., not {text!r}")
    return [(_names(name)[0], _number(value)) for name, _, value in pairs]


def _seed(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2^31 - 1")
    return int(text)


_PAIRS: dict[str, Any] = {"type": _assignments, "action": "extend", "metavar": "NAME=V,..."}
_OPTIONS: dict[str, dict[str, Any]] = {
    "--ell": {"type": _numbers, "metavar": "L,...", "help": "multipoles (the paper's 14)"},
    "--emulator": {"metavar": "FILE", "help": "from `train`, or 21cmfast (the stand-in's)"},
    "--model": {
        "choices": [
            "stand-in",
            "21cmfast",
            "wide",
            "parametric",
            "joint",
            "sources",
            "joint-sources",
            "template",
        ],
        "help": "the first two are emulators, and the others run the integral"
        " (stand-in; for real data, wide); template is the kSZ shape of --spectra",
    },
    "--measurements": {
        **{"type": _names, "action": "extend", "metavar": "NAME,..."},
        "help": "spt3g, spt or gorce22; and planck-tau, planck-lcdm or planck;"
        " mcgreer15, davies18, wang20, mason18",
    },
    "--survey": {
        **{"choices": [*CHANNEL_SURVEYS, *ILC_SURVEYS], "metavar": "NAME"},
        "help": f"{', '.join(CHANNEL_SURVEYS)}; or a noise curve: {', '.join(ILC_SURVEYS)}",
    },
    "--f-sky": {"type": _number, "metavar": "F", "help": "change the survey's sky fraction"},
    "--beam": {"type": _number, "metavar": "FWHM", "help": "change its beam, in arcmin"},
    "--depth": {"type": _number, "metavar": "N", "help": "change its white noise, in uK arcmin"},
    "--noise": {"metavar": "FILE", "help": "a published ILC noise curve, in place of a survey"},
    "--noise-column": {"metavar": "NAME", "help": "of that file"},
    "--noise-quantity": {"choices": ["N_ell", "D_ell"], "help": "if that file does not say"},
    "--setup": {
        "choices": ["paper", "optimistic", "realistic"],
        "help": "the noise, model error and summaries",
    },
    "--template": {
        "metavar": "NAME",
        "help": "the late-time shape: gorce, shaw, battaglia or a file (gorce)",
    },
    "--fix": _PAIRS | {"help": "hold these parameters"},
    "--free": {"type": _names, "action": "extend", "metavar": "NAME,...", "help": "fit these too"},
    "--late-prior": {
        "type": _numbers,
        "metavar": "MEAN,SIGMA",
        "help": "on a_hksz, in uK^2 (flat)",
    },
    "--covariance": {
        "metavar": "FILE",
        "help": "a full covariance in uK^4, or the SACC file of it",
    },
    "--ell-min": {"type": _number, "metavar": "L", "help": "leave out the bands below this"},
    "--ell-max": {"type": _number, "metavar": "L", "help": "and those above this"},
    "--cmb": {"metavar": "FILE", "help": "hold the spectra's primary CMB at this ell and D_ell"},
    "--seed": {"type": _seed, "default": 0, "help": "of the random numbers (0)"},
    "--quiet": {"action": "store_true", "help": "show no progress"},
    "--out": {"metavar": "DIR", "help": "write the results and the figures here"},
}
_MODEL = ("--emulator", "--model", "--template")
_PROBLEM = (*_MODEL, "--measurements", "--setup", "--fix", "--free", "--late-prior")
_FIT_OPTIONS = (*_PROBLEM, "--seed", "--out")
_DATA = ("--covariance", "--ell-min", "--ell-max", "--cmb")
_SURVEY = (
    "--survey",
    "--f-sky",
    "--beam",
    "--depth",
    "--noise",
    "--noise-column",
    "--noise-quantity",
)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxksz", description="Reionisation from the kSZ power spectrum.")
    parser.add_argument("--version", action="version", version=version("jaxksz"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *options: str) -> Any:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("--json", action="store_true", help="print only JSON")
        for option in options:
            added.add_argument(option, **_OPTIONS[option])
        return added.add_argument

    add = command("spectrum", "the patchy and late kSZ spectra of a parametric model", "--ell")
    add("--z-mid", type=_number, required=True, help="the redshift of half ionisation")
    add("--z-end", type=_number, required=True, help="the redshift of full ionisation")
    add("--log10-alpha0", type=_number, required=True, help="the bubbles' power, in Mpc^3")
    add("--kappa", type=_number, required=True, help="the bubbles' wavenumber, in 1/Mpc")
    add("--x-end", type=_number, help="the ionised fraction that ends the patchy era (1)")
    add("--k-min", type=_number, help="a box's lowest wavenumber, in 1/Mpc (none)")
    add("--at", **_PAIRS, help="any of H0, ombh2, omch2, A_s, n_s, and the gas's k_f and g")

    add = command("predict", "the emulator's patchy spectrum and history", "--ell", "--emulator")
    for name, meaning in GALAXY_PARAMETERS.items():
        add(f"--{name.replace('_', '-')}", type=_number, metavar="V", help=meaning)
    add("--at", **_PAIRS, help="parameters by name, for any emulator")

    add = command("forecast", "the paper's forecast, or your own", *_FIT_OPTIONS, *_SURVEY)
    add("--at", **_PAIRS, help="take the mock from the model, with these changes to its point")

    add = command("fisher", "a Fisher forecast, and what improves it", *_PROBLEM, *_SURVEY, "--ell")
    add("--at", **_PAIRS, help="changes to the model's fiducial point")

    add = command(
        "fit", "fit band powers, spectra or published measurements", *_FIT_OPTIONS, *_DATA
    )
    add("file", metavar="FILE", nargs="?", help="columns ell, D_ell and sigma, in uK^2; or SACC")
    add("--spectra", metavar="PATH", help="a telescope's published spectra, in place of FILE")
    add("--windows", metavar="FILE", help="columns ell, and then each band's weights on D_ell")
    add("--quantity", choices=["C_ell", "D_ell"], help="what a SACC file holds")
    add("--tracers", type=_names, metavar="A,B", help="the spectrum to take from a SACC file")
    add("--sky", action=argparse.BooleanOptionalAction, help="real data (unless they are our mock)")

    add = command("extract", "kSZ band powers from a telescope's spectra", *_DATA, "--seed")
    add("spectra", metavar="PATH", help="the published data set")
    add("--out", metavar="FILE", required=True, help="the table to write")

    add = command("template", "write a template for fgspectra, mflike or candl", *_MODEL)
    add("--at", **_PAIRS, help="changes to the fiducial point of the model (joint)")
    add("--part", choices=["total", "patchy", "late"], default="total")
    add("--no-sky", dest="sky", action="store_false", help="keep the simulations' conventions")
    add("--out", metavar="FILE", required=True, help="the file to write")

    add = command("sbc", "check the error bars, on mocks of the prior", *_FIT_OPTIONS, *_SURVEY)
    add("--fits", type=int, default=1000, metavar="N", help="up to 1,000,000 (1,000)")
    add("--ell", **_OPTIONS["--ell"])
    add("--spectra", action="store_true", help="mock every pair of the survey's channels")
    add("--chunk", type=int, metavar="N", help="fits in hand at a time; it changes no result")
    add("--quiet", **_OPTIONS["--quiet"])

    add = command("study", "rerun one of the manual's studies of error bars", "--seed", "--out")
    add("name", choices=STUDIES)

    add = command("reconstruct", "make a catalogue from simulations' cubes", "--quiet")
    add("paths", metavar="PATH", nargs="+", help="LoReLi, 21cmFAST or HDF5 runs, or their folders")
    add("--out", metavar="CATALOGUE", required=True, help="the file to write")
    add("--box-mpc", type=_number, metavar="L", help="the side, with no h (the files' own)")
    add("--ell", **_OPTIONS["--ell"] | {"help": "multipoles (those that every run resolves)"})
    add("--weighting", choices=["mass", "volume"], help="of the mean ionisation (mass)")
    add("--x-end", type=_number, default=0.97, metavar="X", help="ends the patchy era (0.97)")
    add("--bins", type=int, metavar="N", help="even in ln k, as the paper's 10 (finer ones)")
    add("--no-velocities", dest="velocities", action="store_false", help="read none: it is faster")
    add("--parameters", type=_names, metavar="NAME,...", help="to emulate (all that vary)")
    add("--name", help="of the suite, which every fit repeats")
    add("--pickled-histories", metavar="FILE", help="unpickle LoReLi's ion_histories_full.npz")
    add("--dask", metavar="SCHEDULER", help="a Dask scheduler's file or tcp:// address")

    add = command("train", "train an emulator on a catalogue", "--seed")
    add("catalogue", metavar="CATALOGUE")
    add("--out", metavar="EMULATOR", required=True, help="the file to write")
    add("--recipe", choices=["default", "paper"], default="default")
    add("--members", type=int, help="networks in the ensemble (5)")
    add("--epochs", type=int, help="at most this many (500)")
    add("--keep-outliers", action="store_true", help="learn even runs that are far from the rest")
    add("--figures", metavar="DIR", help="draw the catalogue and the emulator's accuracy here")
    return parser
