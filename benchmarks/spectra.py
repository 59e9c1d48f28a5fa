"""A fit of SPT's spectra with all its foregrounds, against stock NUTS and Cobaya's MCMC.

    python -m benchmarks.spectra FOLDER CMB

FOLDER holds SPT's release, and CMB is the table at which the primary CMB is held.
"""

import sys
import time
import warnings

import cobaya
import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, init_to_value

import jaxksz as jk
from benchmarks.timing import command, once, show
from jaxksz.likelihoods.foregrounds import rough_priors, split

KEY = jax.random.key(0)


def worst(draws):
    return min(effective_sample_size(np.asarray(x)) for x in draws.values())


def ours(spectra):
    def run():
        return jk.fit(spectra, model="template", key=KEY, ess=4000)

    once(run)
    seconds, posterior = once(run)
    return worst(posterior.samples) / seconds, posterior


def nuts(spectra, start):
    """It starts at the best fit, with a dense metric, and its warm-up is not timed."""
    kernel = NUTS(jk.numpyro_model, dense_mass=True, init_strategy=init_to_value(values=start))
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=3000, progress_bar=False)
    mcmc.run(KEY, spectra, model="template")

    # Each call of `run` would compile again, so the kernel's own loop is timed.
    def step(state, _):
        state = kernel.sample(state, (spectra,), {"model": "template"})
        return state, state.z

    loop = jax.jit(lambda state: jax.lax.scan(step, state, length=3000)[1])
    once(loop, mcmc.last_state)
    seconds, draws = once(loop, mcmc.last_state)
    return worst({name: x[None] for name, x in draws.items()}) / seconds


def random_walk(spectra, posterior):
    """On binned templates in NumPy, with the posterior's own covariance as its proposal."""
    draws, priors = posterior.draws(), rough_priors(spectra)
    parts = split(spectra, own_template=True)

    def log_likelihood(**values):
        amplitude = values.pop("ksz_3000")
        ksz, rest = parts.of(spectra.d_ell - spectra.binned_foregrounds(values))
        return -(rest @ rest + (ksz[0] - amplitude) ** 2 / parts.covariance.item()) / 2

    ranges = {name: {"min": own.lower, "max": own.upper} for name, own in priors.items()}
    for name in "cirrus_3000", "frequency_shift":
        ranges[name] = {"dist": "norm", "loc": priors[name].mean, "scale": priors[name].sigma}
    ranges["ksz_3000"] = {"min": 0, "max": 40}
    covariance = np.cov([draws[name] for name in ranges])
    options = {"covmat": covariance, "covmat_params": list(ranges), "learn_proposal": False}
    info = {
        "likelihood": {"spt": {"external": log_likelihood, "input_params": list(ranges)}},
        "params": {name: {"prior": own, "ref": draws[name].mean()} for name, own in ranges.items()},
        "sampler": {"mcmc": options | {"max_samples": 8000, "Rminus1_stop": 0, "seed": 0}},
        "debug": 40,
    }
    start = time.perf_counter()
    chain = cobaya.run(info)[1].products()["sample"]
    seconds, repeats = time.perf_counter() - start, np.asarray(chain["weight"], int)
    return (
        worst({name: np.repeat(np.asarray(chain[name]), repeats)[None] for name in ranges})
        / seconds
    )


def main(folder, cmb):
    warnings.simplefilter("ignore", jk.FitWarning)
    spectra = jk.read_spectra(folder, cmb=cmb)
    rate, posterior = ours(spectra)
    start = {name: x.mean() for name, x in posterior.samples.items()}
    rates = {
        "jaxksz": rate,
        "NUTS": nuts(spectra, start),
        "Cobaya": random_walk(spectra, posterior),
    }
    rows = [[name, f"{own:.0f}", f"{rate / own:.1f}"] for name, own in rates.items()]
    show("The template fit", [["", "effective samples a second", "ratio"], *rows])
    found, seconds, memory = command("fit", "--spectra", folder)
    row = [f"{seconds:.1f}", f"{found['ess_min']:.0f}", f"{memory:.2f}"]
    show("The default fit, from a new process", [["seconds", "effective samples", "GB"], row])


if __name__ == "__main__":
    main(*sys.argv[1:])
