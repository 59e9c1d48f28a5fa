"""Priors, the likelihood, the sampler and posterior summaries."""
