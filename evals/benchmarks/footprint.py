"""The files and functions of this package in which one plain question executes code.

    python -m evals.benchmarks.footprint

The module is built and its engine loaded beforehand. The question is new, so no reply comes from the cache.
"""

import os
import sys
import tempfile
import threading
from collections import defaultdict
from pathlib import Path
from types import FrameType

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import dspy

import clr_dspy
from tests.support.server import Server


def main() -> None:
    root, seen = str(Path(clr_dspy.__file__).parent), defaultdict(set)
    counting = False

    def note(frame: FrameType, event: str, _: object) -> None:
        code = frame.f_code
        if counting and event == "call" and code.co_filename.startswith(root):
            seen[code.co_filename.removeprefix(root + os.sep)].add(code.co_qualname.partition(".<")[0])

    server = Server()
    with tempfile.TemporaryDirectory() as folder:
        dspy.configure_cache(disk_cache_dir=folder)
        dspy.configure(lm=server.lm(engine="auto"))
        clr = clr_dspy.CLRModule(k=4)
        threading.setprofile(note)  # Before the first question, which starts the threads.
        clr(question="warm up")
        counting = True
        sys.setprofile(note)
        clr(question="How many?")
        counting = False
    server.close()
    for name, functions in sorted(seen.items()):
        print(f"{name}: {', '.join(sorted(functions))}")
    print(f"\n{len(seen)} files, {sum(map(len, seen.values()))} functions")


if __name__ == "__main__":
    main()
