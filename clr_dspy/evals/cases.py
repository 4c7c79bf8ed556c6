"""Problems and examples as the cases of an evaluation, and how a prediction on one is scored."""

import inspect
import json
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from clr_dspy.answers import matches_gold
from clr_dspy.calls.transport import digest
from clr_dspy.datasets import Data, FieldSpec, Problem, read_data
from clr_dspy.errors import ConfigError, DataError
from clr_dspy.evals.log_format import ProblemLine
from clr_dspy.evals.program import Program
from clr_dspy.signatures.values import read_value

Source = str | os.PathLike[str] | Iterable[Problem | dspy.Example]


@dataclass(frozen=True)
class Case:
    """`line` is the problem as the log holds it. `example` goes to the metric, and `inputs` to the program."""

    line: ProblemLine
    example: dspy.Example
    inputs: dict[str, Any]
    from_problem: bool


def input_specs(program: Program) -> dict[str, FieldSpec]:
    """What the program takes: the named parameters of its `forward`, or else its module's inputs."""
    fields = {
        name: FieldSpec(field.annotation, field.is_required())
        for name, field in program.first.task.input_fields.items()
    }
    kind = type(program.module)
    forward = getattr(kind, "forward", None) or getattr(kind, "aforward", None)
    if program.kind != "program" or forward is None:
        return fields
    named = {
        name: FieldSpec(
            fields.get(name, FieldSpec()).annotation
            if isinstance(p.annotation, str) or p.annotation is p.empty
            else p.annotation,
            p.default is p.empty,
        )
        for name, p in list(inspect.signature(forward).parameters.items())[1:]
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }
    return named or fields


def read_for(program: Program, source: str | os.PathLike[str], **options: Any) -> Data:
    """Read a data set into the program's inputs. A lone text input gets the whole question, options and all."""
    specs, first = input_specs(program), program.first
    output = first.vote_on[0]
    reading: dict[str, Any] = {
        "inputs": None if list(specs.values()) == [FieldSpec()] and "question" in specs else specs
    }
    reading |= {"output": output, "output_type": first.task.output_fields[output].annotation}
    return read_data(source, need_gold=program.metric is None, **reading | options)


def cases_of(data: Source, program: Program) -> list[Case]:
    items: list[Any] = list(read_for(program, data).problems if isinstance(data, str | os.PathLike) else data)
    if stranger := next((item for item in items if not isinstance(item, Problem | dspy.Example)), None):
        raise DataError(f"an evaluation takes dspy.Examples or Problems, not {type(stranger).__name__}")
    ids = [str(item.get("id", "")) for item in items if isinstance(item, dspy.Example)]
    own_ids = all(ids) and len(set(ids)) == len(ids)
    specs = input_specs(program)
    cases = [
        _of_problem(item, program, specs)
        if isinstance(item, Problem)
        else _of_example(item, str(item["id"] if own_ids else number), program, specs)
        for number, item in enumerate(items, 1)
    ]
    if not cases or len({case.line.id for case in cases}) < len(cases):
        raise DataError("an evaluation needs at least one problem, and a different id for each")
    return cases


def _of_problem(problem: Problem, program: Program, specs: dict[str, FieldSpec]) -> Case:
    parts = {"id": problem.id, "question": problem.question, "gold": problem.gold}
    for name, value in parts.items():
        if name == "gold" and program.metric and value == "":
            continue
        # A number may stand for text, as in a file.
        if not isinstance(value, str | int | float) or value != value or not str(value).strip():
            raise DataError(f"problem {problem.id!r} needs text as its {name}, not {value!r}")
        if str(value) != _whole(str(value)):
            raise DataError(f"the {name} of problem {problem.id!r} holds half of a Unicode surrogate pair")
    name, question, gold = map(str, parts.values())
    required = [key for key, spec in specs.items() if spec.required] or list(specs)
    if not problem.inputs and len(required) != 1:
        raise ConfigError(
            f"the program takes {', '.join(required)}, and a Problem has one question; pass dspy.Examples"
        )
    if len(program.first.vote_on) != 1 and not program.metric:
        raise ConfigError(
            "a problem has one gold, so voting on several outputs needs a metric or dspy.Examples"
        )
    inputs, output, label = problem.inputs or {required[0]: question}, program.first.vote_on[0], gold
    field = program.first.task.output_fields[output]
    if field.annotation is not str and program.metric:
        with suppress(ValueError):  # A metric compares with `==`, so it gets the gold in the output's type.
            label = read_value(output, gold, field)
    example = dspy.Example({**problem.fields, **({output: label} if gold else {}), **inputs}).with_inputs(
        *inputs
    )
    return _case(
        ProblemLine(id=name, question=question, gold=gold), example, problem.solutions, program, True
    )


def _of_example(example: dspy.Example, name: str, program: Program, specs: dict[str, FieldSpec]) -> Case:
    try:
        inputs = dict(example.inputs().items())
    except ValueError:  # `with_inputs` was not called.
        inputs = {key: example[key] for key in specs if key in example}
    solutions = inputs.pop("solutions", example.get("solutions", ())) if program.kind == "solutions" else ()
    if missing := [key for key, spec in specs.items() if spec.required and key not in inputs]:
        raise DataError(
            f"example {name} has no input '{missing[0]}'; its inputs are: {', '.join(inputs) or 'none'}"
        )
    example = example.with_inputs(*inputs)
    labels = {key: value for key, value in example.items() if key not in (*inputs, "id", "solutions")}
    voted = {key: labels[key] for key in program.first.vote_on if labels.get(key) is not None}
    complete = len(voted) == len(program.first.vote_on)
    if not program.metric and not (labels if program.kind == "program" else complete):
        raise DataError(
            f"example {name} has no '{program.first.vote_on[0]}' to compare with; add it, or pass a metric"
        )
    line = ProblemLine(
        id=name, question=shown(inputs), gold=shown(voted if complete and not program.metric else labels)
    )
    return _case(line, example, solutions, program, False)


def _case(
    line: ProblemLine, example: dspy.Example, solutions: Sequence[Any], program: Program, from_problem: bool
) -> Case:
    inputs = dict(example.inputs().items())
    if program.kind == "solutions":
        inputs["solutions"] = [solution for solution in solutions if solution][: program.first.policy.k]
        if not inputs["solutions"]:
            raise DataError(f"problem {line.id!r} has no solutions to check")
        line = line.model_copy(
            update={"solutions": [digest(plain(solution))[:8] for solution in inputs["solutions"]]}
        )
    return Case(line, example, inputs, from_problem)


def score_of(case: Case, prediction: Any, program: Program) -> float:
    """The metric's score; without one, whether the prediction has the example's labels."""
    if program.metric is None:
        return float(_matches(case, prediction, program))
    said = program.metric(case.example.copy().with_inputs(*case.example.inputs()), prediction)
    value: Any = said.get("score") if isinstance(said, dspy.Prediction | dict) else said
    if isinstance(value, str) or not hasattr(value, "__float__") or math.isnan(value) or not 0 <= value <= 1:
        raise ConfigError(f"the metric must give a bool or a number from 0 to 1, not {repr(value)[:60]}")
    return float(value)


def _matches(case: Case, prediction: Any, program: Program) -> bool:
    outputs, labels = outputs_of(prediction), case.example.labels()
    names = [name for name in program.first.vote_on if name in outputs and name in labels]
    if case.from_problem and not names and (len(outputs) == 1 or "answer" in outputs):
        return matches_gold(outputs.get("answer", next(iter(outputs.values()))), case.line.gold)
    if program.kind == "program" and not case.from_problem:
        names = names or [name for name in outputs if name in labels]
    if not names:
        raise ConfigError(
            f"the program returns {', '.join(outputs)}, and none has a label to compare with; pass a metric"
        )
    return all(outputs[name] is not None and matches_gold(outputs[name], labels[name]) for name in names)


def outputs_of(prediction: Any) -> dict[str, Any]:
    fields = prediction.items() if isinstance(prediction, dspy.Example | dict) else [("answer", prediction)]
    return {str(name): value for name, value in fields if name != "clr"}


def plain(value: Any) -> Any:
    """A value as JSON can hold it. An unknown object gives its text, unless that is only its address."""

    def text(item: Any) -> str:
        return type(item).__name__ if " at 0x" in str(item) else str(item)

    with suppress(ValueError):
        return to_jsonable_python(value, fallback=text, bytes_mode="base64", inf_nan_mode="strings")
    return _whole(text(value))


def shown(fields: dict[str, Any]) -> str:
    """Fields as text for people. A lone one needs no name."""
    values = {
        name: sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        for name, value in fields.items()
    }
    texts = {
        name: value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)
        for name, value in values.items()
    }
    return _whole(
        "".join(texts.values()) if len(texts) == 1 else "\n\n".join(f"{n}: {t}" for n, t in texts.items())
    )


def _whole(text: str) -> str:
    return text.encode(errors="replace").decode()
