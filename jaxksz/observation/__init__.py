"""Surveys, noise, late-time templates and band powers."""
