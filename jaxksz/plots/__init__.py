"""Figures. Each function returns its Matplotlib figure."""

from .budget import error_budget
from .posteriors import corner, prior_cut
from .stacks import calibration, recovery

__all__ = ["calibration", "corner", "error_budget", "prior_cut", "recovery"]
