import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings
from jaxtyping import install_import_hook

import jaxksz as jk
from tests.support import FIDUCIAL, toy_catalogue

# The package imports its modules on first use, so each gets its types and shapes checked.
install_import_hook("jaxksz", "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::jaxksz.errors.FitWarning")
    os.environ["JAXKSZ_CACHE"] = "off"  # no test writes in the user's home
    # Compiling is most of the work, so workers and their subprocesses share what they compile.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def cases(shared):
    return shared.parent / "cases/tables"


@pytest.fixture(scope="session")
def camb_cosmology():
    from tests.references.quadrature import CambCosmology

    return CambCosmology()


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def precision(request):
    with jax.enable_x64(request.param):
        yield np.float64 if request.param else np.float32


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield


@pytest.fixture(scope="session")
def all_compilations():
    events = []

    def listen(name, duration, **_):
        if name.endswith("backend_compile_duration"):
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return events


@pytest.fixture
def compilations(all_compilations):
    """A list that grows whenever JAX compiles."""
    all_compilations.clear()
    return all_compilations


@pytest.fixture(scope="session")
def toy_training():
    return jk.train(toy_catalogue(), key=jax.random.key(0), recipe=jk.Recipe(epochs=200))


@pytest.fixture(scope="session")
def posterior():
    return jk.fit(jk.mock(FIDUCIAL), key=jax.random.key(0))
