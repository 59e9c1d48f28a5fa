"""Fits through the integral, and calls from Cobaya: `python -m benchmarks.models`."""

import itertools
import sys
import tempfile
import time

import jax
import numpy as np

import jaxksz as jk
from benchmarks.timing import cold_and_warm, command, in_new_process, once, show
from tests.support import PARAMETRIC


def ours(model, survey, seed=0):
    data = jk.mock(PARAMETRIC, model=model, survey=survey)
    return once(lambda: jk.fit(data, model=model, key=jax.random.key(seed), ess=1000))


def against_zeus():
    from benchmarks.peers import zeus_integral

    rows = [["", "zeus ESS/s", "ESS/s", "ratio", "new process, s", "its ESS", "worst shift/sigma"]]
    for model, survey in itertools.product(("parametric", "joint"), ("so-lat", "stage4")):
        began = time.perf_counter()
        (ess,) = in_new_process("benchmarks.models", model, survey)
        cold = time.perf_counter() - began
        runs = [ours(model, survey, seed) for seed in range(4)][1:]
        rate = sum(fit.diagnostics.ess_min for _, fit in runs) / sum(seconds for seconds, _ in runs)
        posterior = runs[0][1]
        peer_rate, peer = zeus_integral.run(posterior.data, model, posterior)
        shift = max(abs(x.mean() - posterior.samples[n].mean()) / x.std() for n, x in peer.items())
        figures = peer_rate, rate, rate / peer_rate, cold, ess, shift
        rows.append([f"{model}, {survey}", *(f"{figure:.4g}" for figure in figures)])
    show("Four parameters, through the integral", rows)


def measurements():
    rows = [["", "s", "GB", "ESS", "converged"]]
    for model in [], ["--model", "parametric"], ["--model", "joint"]:
        fit, seconds, memory = command("fit", "--measurements", "spt3g,planck-tau", *model)
        figures = f"{seconds:.1f}", f"{memory:.2f}", f"{fit['ess_min']:.0f}", fit["converged"]
        rows.append([" ".join(model) or "the default", *figures])
    show("jaxksz fit --measurements spt3g,planck-tau", rows)


def from_cobaya():
    import cobaya

    cosmology = {"H0": 68.0, "ombh2": 0.0224, "omch2": 0.121, "As": 2.1e-9, "ns": 0.96}
    rows = [["", "cold, s", "Model.loglike, us"]]
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        jk.mock(PARAMETRIC, model="joint").write(file.name)
        for name, point in {"4 parameters": PARAMETRIC, "9": PARAMETRIC | cosmology}.items():
            likelihood = {"file": file.name, "measurements": ["planck-tau"]}
            model = cobaya.get_model(
                {
                    "theory": {"jaxksz.interop.cobaya.KSZ": None},
                    "likelihood": {"jaxksz.interop.cobaya.KSZLikelihood": likelihood},
                    "params": {n: {"prior": [0.9 * x, 1.1 * x]} for n, x in point.items()},
                    "debug": 30,
                }
            )
            row = np.array([*point.values()])
            cold, warm = cold_and_warm(lambda m=model, x=row: m.loglike(x, cached=False))
            rows.append([name, f"{cold:.1f}", f"{1e6 * warm:.0f}"])
    show("The theory and the likelihood, in Cobaya", rows)


if __name__ == "__main__":
    if sys.argv[1:2] in (["parametric"], ["joint"]):
        print(ours(*sys.argv[1:])[1].diagnostics.ess_min)
    else:
        for part in sys.argv[1:] or ("from_cobaya", "measurements", "against_zeus"):
            globals()[part]()
