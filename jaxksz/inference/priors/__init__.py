"""The prior, and the coordinates in which it is sampled."""
