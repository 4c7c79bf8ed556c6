"""Built-in checks: functions that refute claims without a model call."""

from clr_dspy.checks.equations import arithmetic

__all__ = ["arithmetic"]
