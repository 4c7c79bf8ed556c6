"""Runs one arm of one trial, scores it, and writes down how it ended."""

from collections.abc import Callable
from typing import Any

import dspy

from clr_dspy.answers import group_answers
from clr_dspy.calls.adapters import CallFailedError, run_users, watching
from clr_dspy.calls.loop import in_thread
from clr_dspy.errors import NoAnswerError
from clr_dspy.evals.cases import Case, outputs_of, plain, score_of
from clr_dspy.evals.log_format import Arm, PlanLine, TrialLine
from clr_dspy.evals.program import Program
from clr_dspy.evals.scoring import policies
from clr_dspy.evals.trial_journal import TrialJournal
from clr_dspy.records import Candidate, Result, Spend

# The models answered, but gave nothing that the program could use. That is a result, and scores 0.
_NO_ANSWER = (NoAnswerError, CallFailedError, dspy.AdapterParseError, dspy.ContextWindowExceededError)
_REASONING_CHARS = 20_000


async def ending_of(
    program: Program, plan: PlanLine, case: Case, arm: Arm, journal: TrialJournal
) -> TrialLine | None:
    """None if a call is missing. Any other fault of the program or the metric is raised."""
    module, grader = program.arm(arm), TrialJournal(journal.course, "metric")
    call = module if hasattr(type(module), "forward") else module.acall
    prediction = None
    try:
        with dspy.context(trace=[]), watching(journal):
            prediction = await run_users(lambda: call(**_own_copy(case.inputs)), None)
    except _NO_ANSWER as error:
        journal.warn(f"the program gave no answer, which scores 0: {type(error).__name__}")
    except Exception:
        if not journal.broken:
            raise
    if journal.broken:
        return None
    try:
        with dspy.context(trace=[]), watching(grader):
            grades = await in_thread(lambda: _grades(program, case, prediction, journal.results))
    except Exception:
        if not grader.broken:
            raise
    if grader.broken:
        return None
    results = journal.results
    return TrialLine(
        problem=case.line.id,
        repeat=journal.course.logged.repeat,
        arm=arm,
        policy=policies(plan)[arm],
        code=plan.code,
        spend=Spend.of(sorted(journal.calls, key=lambda call: (call.stage, call.index, call.tokens))),
        results=[_for_the_log(result, with_text=arm == "clr") for result in results],
        warnings=sorted({*journal.warnings, *grader.warnings}),
        **grades,
    )


def _own_copy(inputs: dict[str, Any]) -> dict[str, Any]:
    """Arms and repeats run side by side, and `dspy.ReAct` appends to the history that it is given."""
    return {
        name: dspy.History(messages=list(value.messages)) if isinstance(value, dspy.History) else value
        for name, value in inputs.items()
    }


def _grades(program: Program, case: Case, prediction: Any, results: list[Result]) -> dict[str, Any]:
    if program.kind == "program":
        if prediction is None:
            return {"prediction": None, "score": 0.0}
        return {
            "prediction": _plain_fields(outputs_of(prediction)),
            "score": score_of(case, prediction, program),
        }

    (result,), first = results, program.first
    score = _once_each(lambda outputs: score_of(case, dspy.Prediction(**outputs, clr=result), program))
    scores = [score(candidate.outputs) for candidate in result.candidates]
    groups = None
    if first.key or first.judge_lms:
        answers = [candidate.answer for candidate in result.candidates]
        members = (
            [group.members for group in result.groups]
            if first.judge_lms
            else group_answers(answers, first.key)
        )
        labels = {member: min(group) for group in members for member in group}
        groups = [result.candidates[labels[place]].index for place in range(len(answers))]
    # The winner is graded even if the module abstained; the figures count abstentions apart.
    winner = result.candidates[result.groups[0].members[0]] if result.groups else None
    if winner is None or winner.rejected_by:
        return {"prediction": None, "score": 0.0, "scores": scores, "groups": groups}
    outputs = winner.outputs if prediction is None or result.abstained else outputs_of(prediction)
    return {"prediction": _plain_fields(outputs), "score": score(outputs), "scores": scores, "groups": groups}


def _once_each(score: Callable[[dict[str, Any]], float]) -> Callable[[dict[str, Any]], float]:
    """A metric may be slow or call a model, so equal outputs are scored once."""
    known: dict[str, float] = {}

    def once(outputs: dict[str, Any]) -> float:
        key = repr((outputs, _plain_fields(outputs)))
        if key not in known:
            known[key] = score(outputs)
        return known[key]

    return once


def _plain_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: plain(value) for name, value in fields.items() if not isinstance(value, Result)}


def _for_the_log(result: Result, with_text: bool) -> Result:
    """Replies stand in the calls' own lines. Only the best solution of each group keeps its text."""
    best = {group.members[0] for group in result.groups if with_text}

    def light(place: int, candidate: Candidate) -> Candidate:
        text = candidate.reasoning[:_REASONING_CHARS] if place in best else ""
        values = {"answer": plain(candidate.answer), "outputs": _plain_fields(candidate.outputs)}
        return candidate.model_copy(update={**values, "reasoning": text, "analysis": ""})

    return result.model_copy(
        update={
            "candidates": [light(*numbered) for numbered in enumerate(result.candidates)],
            "groups": [group.model_copy(update={"answer": plain(group.answer)}) for group in result.groups],
            "majority_answer": plain(result.majority_answer),
            "calls": [call.model_copy(update={"reply": ""}) for call in result.calls],
        }
    )
