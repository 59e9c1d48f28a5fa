"""Training five members against Keras: `python -m benchmarks.training`. Compilation is included."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax

import jaxksz as jk
from benchmarks.timing import in_new_process, once, show

RECIPES = {
    "default": jk.Recipe(),
    "paper's recipe": jk.Recipe.paper(),
    "25 epochs": jk.Recipe(epochs=25, patience=1, learning_rate=0.02),
}


def ours(path, recipe):
    seconds, training = once(
        partial(jk.train, key=jax.random.key(0), recipe=RECIPES[recipe]), jk.Catalogue.load(path)
    )
    print(seconds, training.errors["patchy"], training.errors["tau"])


def main():
    os.environ["KERAS_BACKEND"] = "jax"  # several times faster than TensorFlow on this job
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "catalogue.h5"
        jk.StandIn.load().catalogue(6796, key=jax.random.key(0)).save(path)
        peers = {
            f"Keras, batch {n}": in_new_process("benchmarks.peers.keras_ensemble", path, n)
            for n in (32, 256)
        }
        results = {
            f"jaxksz, {name}": in_new_process("benchmarks.training", path, name) for name in RECIPES
        }
    rows = [["", "s", "D_ell rms", "tau rms", *(f"x {name}" for name in peers)]]
    for name, (seconds, patchy, tau) in (peers | results).items():
        ratios = [f"{peer[0] / seconds:.1f}" for peer in peers.values()]
        rows.append([name, f"{seconds:.1f}", f"{patchy:.2%}", f"{tau:.1e}", *ratios])
    show("Five members on 6,796 runs", rows)


if __name__ == "__main__":
    ours(*sys.argv[1:]) if sys.argv[1:] else main()
