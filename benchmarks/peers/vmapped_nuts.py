"""Stock NumPyro NUTS under `vmap`, with a dense metric and a share of the fits on each core."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS, init_to_value

import jaxksz as jk
from benchmarks.timing import once
from jaxksz.samplers.diagnostics import diagnose

WARM_UP, DRAWS = 200, 1000


def run(mocks, centres, batch):
    """Seconds of warm-up a fit, effective samples a second after it, and the samples."""

    def fit(count, key, d_ell, sigma, centre):
        start = init_to_value(values=centre)
        kernel = NUTS(jk.numpyro_model, dense_mass=True, max_tree_depth=6, init_strategy=start)
        sampler = MCMC(kernel, num_warmup=WARM_UP, num_samples=count, progress_bar=False)
        data = jk.Bandpowers(mocks.ell, d_ell, sigma, setup=mocks.setup, made_by=mocks.made_by)
        sampler.run(key, data)
        return {name: x for name, x in sampler.get_samples().items() if x.ndim == 1}

    fits = len(mocks.d_ell)
    stack = jax.random.split(jax.random.key(0), fits), mocks.d_ell, mocks.sigma, centres
    batches = [jax.tree.map(itemgetter(slice(i, i + batch)), stack) for i in range(0, fits, batch)]

    def timed(count):
        program = jax.jit(jax.vmap(partial(fit, count))).lower(*batches[0]).compile()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return once(lambda: list(pool.map(lambda b: jax.device_get(program(*b)), batches)))

    (warm_up, _), (whole, results) = timed(1), timed(DRAWS)
    samples = jax.tree.map(lambda *parts: np.concatenate(parts)[:, None], *results)
    ess = diagnose(samples.values(), np.zeros((fits, 1, DRAWS))).ess_min
    return warm_up / fits, ess.sum() / (whole - warm_up), samples
