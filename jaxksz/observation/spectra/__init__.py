"""The spectra between a telescope's frequency channels, as published or as forecast."""
