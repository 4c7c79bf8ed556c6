"""Compare CLR with majority voting on a problem set. The same command resumes a run."""

import argparse
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from clr_dspy.cli import options
from clr_dspy.cli.output import count, note, show, show_json, usage_line

if TYPE_CHECKING:
    from clr_dspy.evals import Figures

_EMBEDDED_CONCURRENCY = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(
        parser, "a benchmark's name, such as HMMT25 or GSM8K, or a JSONL, JSON, CSV or Parquet file"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the run's folder")
    parser.add_argument("--repeats", type=int, metavar="N", help="independent trials per problem (default 1)")
    parser.add_argument(
        "--no-baseline", dest="baseline", action="store_const", const=False, help="skip the 2K plain solves"
    )
    parser.add_argument("--dry-run", action="store_true", help="show the calls still to make, and make none")
    parser.add_argument("--ray", metavar="ADDRESS", help="make the calls on this Ray cluster")
    for name, kind in options.LIMITS:
        parser.add_argument(f"--cap-{name}", type=kind, metavar="N", help=f"pause the whole run at N {name}")
    options.add_common(parser)
    options.add_models(parser)
    options.add_vote(parser)


def run(args: argparse.Namespace) -> int:
    config, problems = options.settings(args), options.problems(args)
    options.start_dspy(config)

    from clr_dspy.cli.progress import progress
    from clr_dspy.evals.experiment import DEFAULT_CONCURRENCY, evaluate, project
    from clr_dspy.evals.runner import Progress
    from clr_dspy.planning import Budget

    clr, repeats, baseline = config.clr(notify=note), config.eval.repeats, config.eval.baseline
    cap = Budget(**{name: getattr(args, f"cap_{name}") for name, _ in options.LIMITS})
    if args.dry_run:
        due = project(problems, args.out, clr, repeats=repeats, baseline=baseline)
        if args.json:
            show_json(due.model_dump())
        else:
            show(
                f"{count(due.problems, 'problem')}, {count(repeats, 'repeat')}: at most {count(due.calls, 'call')}"
            )
            show(
                f"{due.solves:,} solves with claims, {due.checks:,} checks, {due.plain_solves:,} plain solves"
            )
        return 0

    embedded = all(model.embedded for model in config.solver)
    concurrency = config.concurrency or (_EMBEDDED_CONCURRENCY if embedded else DEFAULT_CONCURRENCY)
    with ExitStack() as stack:
        samplers = None
        if args.ray:
            from clr_dspy.evals.cluster import ray_samplers

            stack.enter_context(redirect_stdout(sys.stderr))  # Ray announces a dead worker on stdout.
            samplers = stack.enter_context(ray_samplers(args.ray, config, concurrency))
        advance = stack.enter_context(progress("trials", len(problems) * repeats))

        def report(state: Progress) -> None:
            accuracy = f"CLR {state.right / state.done:.1%} right, " if state.done else ""
            advance(state.done, f"{accuracy}{state.tokens:,} tokens")

        figures = evaluate(
            problems,
            args.out,
            clr,
            repeats=repeats,
            baseline=baseline,
            concurrency=concurrency,
            cap=cap,
            on_progress=report,
            samplers=samplers,
        )
    if args.json:
        show_json(figures.model_dump(mode="json"))
    else:
        show(summary(figures))
    if figures.halted == "outage":
        note(
            f"clr-dspy: error: {count(figures.pending, 'trial')} unfinished; run again to resume. {figures.notes[-1]}"
        )
        return 1
    if figures.halted:
        note(f"Paused at the cap on {figures.halted}; run again with a higher cap, or none, to resume.")
    return 0


def summary(figures: "Figures") -> str:
    from clr_dspy.evals import wording

    pending = f", {figures.pending:,} more unfinished and not scored" if figures.pending else ""
    lines = [f"{count(figures.problems, 'problem')}, {count(figures.trials, 'trial')}{pending}", ""]
    if figures.methods:
        lines += wording.aligned([wording.COLUMNS, *wording.table(figures).values()])
        facts = wording.vote_facts(figures) | (wording.health_facts(figures.health) if figures.health else {})
        lines += ["", *(f"{name}: {value}" for name, value in facts.items()), ""]
    return "\n".join(
        [*lines, *figures.notes, wording.headline(figures), f"This run {usage_line(figures.usage)}."]
    )
