import csv
import json

import pytest

from clr_dspy.datasets import read_data


@pytest.fixture
def read(tmp_path):
    """Save rows as JSON Lines, or as a CSV file whose lists are printed as pandas prints them, and read them."""

    def run(*rows, kind="jsonl", **options):
        path = tmp_path / f"set.{kind}"
        with path.open("w", encoding="utf-8", newline="") as file:
            if kind == "csv":
                writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
                writer.writeheader()
                writer.writerows(rows)
            else:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        return read_data(path, **options)

    return run


@pytest.fixture
def load(read):
    return lambda *rows, **options: read(*rows, **options).problems
