"""Cosmology, ionisation histories, electron spectra, the kSZ integral and the source model."""
