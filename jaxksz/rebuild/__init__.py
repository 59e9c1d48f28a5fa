"""Commands that rebuild everything in `jaxksz/data`: run `python -m jaxksz.rebuild`."""
