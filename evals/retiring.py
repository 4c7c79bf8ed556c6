"""Lists the hosted models that this repository names and that are near their end, by litellm's table.

python -m evals.retiring [--days N]. The exit status is 1 if any is listed.
"""

import argparse
import re
import sys
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path
from typing import Any

_PLACES = ("README.md", "docs/**/*.md", "configs/*.toml", "examples/**/*.*", "evals/paper/*.toml")
_MODEL = re.compile(r"\b(?:gpt-\d|claude-[a-z]+-\d|gemini-\d)[\w.-]*(?<![.-])")


def named_models(root: Path) -> dict[str, list[str]]:
    """Each model, with the files that name it."""
    found: dict[str, list[str]] = {}
    for path in sorted(path for place in _PLACES for path in root.glob(place) if path.is_file()):
        for model in sorted(set(_MODEL.findall(path.read_text(encoding="utf-8", errors="replace")))):
            found.setdefault(model, []).append(path.relative_to(root).as_posix())
    return found


def retiring(root: Path, table: Mapping[str, Any], before: date) -> list[str]:
    """A line for each named model that ends before that day, or that the table does not have."""
    lines = []
    for model, files in named_models(root).items():
        entry = table.get(f"gemini/{model}") or table.get(model)
        if not entry:
            lines.append(f"{model} is not in litellm's table: {', '.join(files)}")
        elif (end := entry.get("deprecation_date")) and date.fromisoformat(end) < before:
            lines.append(f"{model} ends on {end}: {', '.join(files)}")
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=120, help="how near counts as near (default: 120)")
    days = parser.parse_args().days
    import litellm

    lines = retiring(Path(__file__).parents[1], litellm.model_cost, date.today() + timedelta(days))
    print("\n".join(lines) or f"No named model ends within {days} days.")
    return int(bool(lines))


if __name__ == "__main__":
    sys.exit(main())
