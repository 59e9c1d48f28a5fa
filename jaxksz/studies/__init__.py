"""The studies of error bars that the manual reports. Each module's `run` returns a `Study`."""
