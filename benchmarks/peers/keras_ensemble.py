"""The paper's section 3.3 in Keras. Prints seconds, and held-out rms errors in D_ell and tau."""

import sys
import time

import keras
import numpy as np

import jaxksz as jk


def main(path, batch_size):
    catalogue = jk.Catalogue.load(path)
    inputs = catalogue.domain.to_cube(catalogue.parameters)
    outputs = np.log(np.c_[catalogue.patchy, catalogue.tau])
    x, y = ((array - array.mean(0)) / array.std(0) for array in (inputs, outputs))
    held_out, seen = np.split(np.random.default_rng(0).permutation(len(x)), [len(x) // 5])

    start, predictions = time.perf_counter(), []
    for seed in range(5):
        keras.utils.set_random_seed(seed)
        rows = np.random.default_rng(seed).permutation(seen)
        network = keras.Sequential([keras.Input(x.shape[1:])])
        for penalty in (1e-3, 1e-4):
            network.add(keras.layers.Dense(32, kernel_regularizer=keras.regularizers.L2(penalty)))
            network.add(keras.layers.LeakyReLU())
        network.add(keras.layers.Dense(y.shape[1], kernel_regularizer=keras.regularizers.L2(1e-5)))
        # Running an epoch as one graph call is the tuning that matters for so small a network.
        network.compile("adam", "mse", steps_per_execution=256)
        callbacks = [
            keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=10),
            keras.callbacks.EarlyStopping(patience=30, restore_best_weights=True),
        ]
        network.fit(
            x[rows], y[rows], batch_size, 500, verbose=0, callbacks=callbacks, validation_split=0.15
        )
        predictions.append(network(x[held_out]))
    seconds = time.perf_counter() - start
    predicted, true = np.mean(predictions, 0) * outputs.std(0) + outputs.mean(0), outputs[held_out]
    misfits = (predicted - true)[:, :-1], np.exp(predicted[:, -1]) - np.exp(true[:, -1])
    print(seconds, *(np.sqrt(np.mean(misfit**2)) for misfit in misfits))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
