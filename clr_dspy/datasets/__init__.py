"""Problem sets: a benchmark by name, or a JSONL, JSON, CSV or Parquet file."""

from clr_dspy.datasets.load import Problem, load_problems

__all__ = ["Problem", "load_problems"]
