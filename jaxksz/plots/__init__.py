"""Figures. Each function returns its Matplotlib figure."""

from .budget import error_budget
from .posteriors import corner
from .stacks import calibration, recovery

__all__ = ["calibration", "corner", "error_budget", "recovery"]
