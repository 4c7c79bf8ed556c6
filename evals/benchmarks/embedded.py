"""The embedded model: the first run's defaults on ten word problems, and what parallel slots gain.

    python -m evals.benchmarks.embedded first-run [flags of clr-dspy solve]
    python -m evals.benchmarks.embedded slots [--model HuggingFaceTB/SmolLM3-3B] [--slots 1 4] [--tokens 160]

Each downloads its model if need be. `first-run` uses the reply cache, so pass --no-cache to time it.
"""

import argparse
import asyncio
import io
import json
import logging
import os
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import dspy
from dspy.lm15 import Config, Message, Request

from clr_dspy import cli
from clr_dspy.embedded import embedded_lm, process

PROBLEMS = Path(__file__).parents[1] / "two_step.jsonl"


def first_run(flags: list[str]) -> None:
    problems = [json.loads(line) for line in PROBLEMS.read_text().splitlines()]
    right, statuses, start = 0, [], time.monotonic()
    for problem in problems:
        with redirect_stdout(io.StringIO()) as printed:
            if code := cli.main(["solve", problem["question"], "--json", *flags]):
                sys.exit(code)
        result = json.loads(printed.getvalue())
        print(f"{problem['id']}: {result['answer']}, gold {problem['answer']}", flush=True)
        right += result["answer"] == problem["answer"]
        for candidate in result["candidates"]:
            if candidate["answer"] == problem["answer"]:
                statuses += [verdict["status"] for verdict in candidate["verdicts"]]
    print(f"{right} of {len(problems)} right in {time.monotonic() - start:.0f} s")
    print(f"{statuses.count('refuted')} of {len(statuses)} claims of right solutions refuted")


async def written(lm: dspy.LM, replies: int, tokens: int) -> int:
    """Ask for several long replies at once, and count their tokens."""
    config = Config(max_tokens=tokens, temperature=0.7)
    request = Request(model=lm.model, messages=(Message.user("Tell a long story."),), config=config)
    responses = await asyncio.gather(*(lm.acall(request) for _ in range(replies)))
    return sum(response.usage.output_tokens for response in responses)


def slots(model: str, counts: list[int], tokens: int) -> None:
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)  # Every reply is cut off, on purpose.
    for count in counts:
        os.environ["CLR_DSPY_SLOTS"] = str(count)
        lm = embedded_lm(model, cache=False)
        asyncio.run(written(lm, 1, 1))  # Loading the model and reading the prompt are not timed.
        start = time.monotonic()
        total = asyncio.run(written(lm, count, tokens))
        print(f"slots {count}: {total / (time.monotonic() - start):.1f} tokens/s", flush=True)
        process.stop_all()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("benchmark", choices=("first-run", "slots"))
    args, rest = parser.parse_known_args()
    if args.benchmark == "first-run":
        first_run(rest)
    else:
        parser = argparse.ArgumentParser()
        parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
        parser.add_argument("--slots", type=int, nargs="+", default=[1, 4])
        parser.add_argument("--tokens", type=int, default=160)
        args = parser.parse_args(rest)
        slots(args.model, args.slots, args.tokens)
