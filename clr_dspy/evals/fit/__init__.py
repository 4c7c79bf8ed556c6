"""Chooses the vote's settings from recorded samples, with no model call."""

from clr_dspy.evals.fit.fitting import FEWEST_PROBLEMS, Fit, fit

__all__ = ["FEWEST_PROBLEMS", "Fit", "fit"]
