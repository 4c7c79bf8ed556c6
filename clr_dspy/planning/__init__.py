"""One pure planner serves live runs, resumed runs and replays."""

from clr_dspy.planning.budgets import Meter
from clr_dspy.planning.planner import plan, settle
from clr_dspy.planning.policy import Budget, Policy, Stop, Wave
from clr_dspy.voting import Outcome

Spent = Meter  # Its name in version 1.

__all__ = ["Budget", "Meter", "Outcome", "Policy", "Spent", "Stop", "Wave", "plan", "settle"]
