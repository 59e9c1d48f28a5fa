"""Public calls that decide when to stop, touch files or draw, and so are only ever eager.

A case is made at a size, in the current folder. It returns the call.
"""

import dataclasses
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
from numpyro.infer import MCMC

import jaxksz as jk
from benchmarks.surface.cases import Cases
from tests.references.mflike_mock import mock_file
from tests.references.targets import eight_schools
from tests.runs import BOX, toy
from tests.support import INTERIOR, PARAMETRIC, toy_catalogue

KEY = jax.random.key(0)
CASES = Cases()
case = CASES.add


def bands(size):
    return jk.mock(INTERIOR, ell=np.linspace(1500, 9500, 14 * size))


def stack(size):
    return jk.fit_many(jk.prior_mocks(100 * size, key=KEY), key=KEY)


@case("fit")
def fit(size):
    data = bands(size)
    return lambda: jk.fit(data, key=KEY)


@case()
def fit_through_the_integral(size):
    data = jk.mock(PARAMETRIC, model="parametric", ell=np.linspace(1500, 9500, 14 * size))
    return lambda: jk.fit(data, model="parametric", key=KEY, ess=1000)


@case("read_spectra", "Spectra")
def fit_of_spectra(size):
    path = mock_file(Path("spectra.fits"))
    return lambda: jk.fit(jk.read_spectra(path), key=KEY, ess=1000 * size)


@case("ksz_bandpowers", "Channel")
def ksz_bandpowers(size):
    channels = [jk.Channel(90, 1.6, 1), jk.Channel(150, 1, 1), jk.Channel(220, 0.7, 3)]
    spectra = jk.Survey(0.4, 1.4, 6, channels=channels).spectra(np.linspace(1500, 9500, 16 * size))
    return lambda: jk.ksz_bandpowers(spectra, key=KEY)


@case("prior_mocks")
def prior_mocks(size):
    return lambda: jk.prior_mocks(1000 * size, key=KEY)


@case("prior_mock")
def calibration_by_vmap(size):
    def converged(key):
        return jk.fit(jk.prior_mock(key=key), key=jax.random.fold_in(key, 1), ess=400).converged

    compiled, keys = jax.jit(jax.vmap(converged)), jax.random.split(KEY, 100 * size)
    return lambda: compiled(keys).block_until_ready()


@case("PooledHMC")
def pooled_hmc(size):
    options = {"num_chains": 64, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(jk.PooledHMC(eight_schools), num_warmup=300, num_samples=300 * size, **options)
    return lambda: (mcmc.run(KEY), jax.block_until_ready(mcmc.get_samples()))


class NeutralFraction(jk.AbstractLikelihood):
    def distribution(self, prediction, parameters):
        return dist.Normal(1 - prediction.x_hii(6.3), 0.1)


@case("AbstractLikelihood", "SpectralTerm", "Limit")
def fit_with_parts(size):
    data, term = bands(size), jk.SpectralTerm("a_ps", lambda ell: (ell / 3e3) ** 2, dist.Normal())
    limit = jk.Constraint({"duration": jk.Limit(1, 0.2)})
    parts = {"likelihoods": NeutralFraction(0.4), "terms": term, "measurements": limit}
    return lambda: jk.fit(data, key=KEY, **parts)


@case("fit_many")
def fit_many(size):
    mocks = jk.prior_mocks(100 * size, key=KEY)
    return lambda: jk.fit_many(mocks, key=KEY)


@case("sbc", "Calibration")
def sbc(size):
    return lambda: repr(jk.sbc(fits=100 * size, key=KEY, progress=False))


@case("Posterior")
def summarise_save_and_load(size):
    posterior = jk.fit(bands(1), key=KEY, ess=10_000 * size)
    return lambda: (repr(posterior), posterior.save("p.h5"), jk.Posterior.load("p.h5"))


@case("to_getdist")
def to_arviz_and_getdist(size):
    posterior = jk.fit(bands(1), key=KEY, ess=10_000 * size)
    return lambda: (posterior.to_arviz(), jk.to_getdist(posterior))


@case("Posteriors", "Recovery")
def summarise_a_stack(size):
    fits = stack(size)
    return lambda: (fits.summary(), fits.covers(), fits.recovery(), fits.calibration())


@case("Domain", "Parameter", "Strip")
def find_a_domain(size):
    runs = dict(zip("abcd", np.random.default_rng(0).random((4, 500 * size)), strict=True))
    return lambda: jk.Domain.around(runs)


@case("Catalogue", "Conventions")
def save_and_load_a_catalogue(size):
    catalogue = toy_catalogue(1000 * size, conventions=jk.Conventions("mass", 0.97))
    return lambda: (catalogue.save("c.h5"), jk.Catalogue.load("c.h5"))


@case("loreli_grid")
def stand_in_catalogue(size):
    grid = {name: values[: 500 * size] for name, values in jk.loreli_grid().items()}
    return lambda: jk.StandIn.load().catalogue_at(grid)


@case("catalogue_mocks")
def catalogue_mocks(size):
    catalogue = toy_catalogue(1000 * size)
    return lambda: jk.catalogue_mocks(catalogue, np.arange(100 * size))


@case("train", "Recipe", "Training")
def train(size):
    catalogue = toy_catalogue(1000 * size)
    return lambda: jk.train(catalogue, key=KEY)


@case("reconstruct", "Run", "Reconstruction", "ReconstructedRun")
def reconstruct(size):
    cubes = toy(shape=(32, 32, 32))._asdict()
    runs = [jk.Run(n, **cubes, box_mpc=BOX, parameters={"n_th": n}) for n in range(10 * size)]
    return lambda: jk.reconstruct(runs)


@case()
def read_band_powers(size):
    bands(10 * size).write("bands.csv", covariance="covariance.csv")
    return lambda: jk.Bandpowers.read("bands.csv", covariance="covariance.csv")


@case()
def read_noise_and_windows(size):
    ell = np.arange(2, 3000 * size)
    np.savetxt("noise.txt", np.c_[ell, 1 + ell / 300], header="fsky = 0.4\nell D_ell")
    windows = jk.Windows.top_hat(np.linspace(2, 3000 * size, 15))
    np.savetxt("windows.txt", np.c_[windows.ell, windows.weights.T])
    return lambda: (jk.Survey.read("noise.txt"), jk.Windows.read("windows.txt"))


@case("write_sacc", "read_sacc")
def write_and_read_sacc(size):
    data = bands(size)
    return lambda: (jk.write_sacc("bands.fits", data), jk.read_sacc("bands.fits"))


@case("write_template")
def write_template(size):
    return lambda: jk.write_template("template.dat", PARAMETRIC)


def saving(*draws):
    def call():
        for draw in draws:
            draw().savefig("figure.png")
            plt.close("all")

    return call


@case("plots")
def three_figures_of_a_fit(size):
    posterior = jk.fit(bands(1), key=KEY, ess=10_000 * size)
    draws = {name: posterior.samples[name].ravel() for name in ("f_esc", "tau")}
    return saving(
        lambda: jk.plots.corner(posterior),
        lambda: jk.plots.error_budget(INTERIOR),
        lambda: jk.plots.prior_cut(draws, draws["f_esc"] > 0.2),
    )


@case()
def two_figures_of_a_stack(size):
    fits = stack(size)
    ranks, recovery = fits.calibration(), fits.recovery()
    return saving(lambda: jk.plots.calibration(ranks), lambda: jk.plots.recovery(recovery))


@case()
def six_figures_of_a_catalogue(size):
    suite, emulator = jk.Catalogue.load("21cmfast"), jk.Emulator.load("21cmfast")
    rows = np.tile(np.arange(len(suite)), size)
    tables = "patchy", "tau", "z", "x_hii", "x_hii_mass", "k", "p_ee"
    suite = dataclasses.replace(
        suite,
        **{name: getattr(suite, name)[rows] for name in tables},
        parameters={name: values[rows] for name, values in suite.parameters.items()},
        ids=(),
    )
    plots = jk.plots
    alone = plots.electron_spectra, plots.histories, plots.spectra, plots.cuts
    return saving(
        *(lambda draw=draw: draw(suite) for draw in alone),
        lambda: plots.amplitudes(suite, emulator),
        lambda: plots.emulator_accuracy(suite, emulator),
    )
