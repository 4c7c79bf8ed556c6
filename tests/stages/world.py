"""Solvers, and a scripted model that plays every part."""

import asyncio
import json
import re

import dspy

from tests.support.server import Reply, claims, honest, solution


def asked_for(request):
    """The output fields that the system message lists."""
    listed = request.system.partition("Your output fields are:")[2]
    return re.findall(r"^\d+\. `(\w+)`", listed, re.MULTILINE)


def part(request):
    """ "falsify", "extract", "judge", or the last output that a solver asks for."""
    outputs = asked_for(request)
    if "verdicts" in outputs:
        return "falsify"
    if "same_meaning" in outputs:
        return "judge"
    return "extract" if "`solution`" in request.system else outputs[-1] if outputs else "tool_calls"


def fields(request, **values):
    """A reply in the form that the request's adapter asks for."""
    if "Respond with a JSON object" in request.prompt:
        return json.dumps(values)
    if "[[ ## " in request.system:
        return "".join(f"[[ ## {name} ## ]]\n{value}\n\n" for name, value in values.items())
    return "\n".join(f"<{name}>\n{value}\n</{name}>" for name, value in values.items())


def numbered(lines):
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))


class Model:
    """Answers come from `answers`, in turn. A solution of 41 rests on a false claim.

    A keyword replaces the script of one `part`. Its function may return None for the usual reply.
    """

    def __init__(self, *answers, m=2, **parts):
        self.answers, self.m, self.parts, self.given = answers or ("42",), m, parts, 0

    def __call__(self, request):
        name = part(request)
        if name in self.parts and (reply := self.parts[name](request)) is not None:
            return reply
        if name == "falsify":
            return honest(request)
        if name == "extract":
            return fields(request, claims=numbered(claims(self.m, "41" in request.field("solution"))))
        values = {output: f"my {output}" for output in asked_for(request)}
        if "answer" in values:
            values["answer"] = answer = self.answers[self.given % len(self.answers)]
            self.given += 1
            if "claims" in values:
                return solution(answer, claims(self.m, answer == "41"))
        return fields(request, **values)


def parts(server):
    return sorted(map(part, server.requests))


def tool_call(name, **args):
    """A native tool call."""
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    return Reply(body={"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]})


class TwoCalls(dspy.Module):
    def __init__(self):
        self.plan = dspy.Predict("question -> plan")
        self.work = dspy.Predict("question, plan -> answer")

    def forward(self, question):
        return self.work(question=question, plan=self.plan(question=question).plan)


class AsyncTwoCalls(dspy.Module):
    __init__ = TwoCalls.__init__

    async def aforward(self, question):
        plan = (await self.plan.acall(question=question)).plan
        return await self.work.acall(question=question, plan=plan)


class Scripted(dspy.Module):
    """Runs `function(self, question)` as its forward."""

    def __init__(self, function, **attributes):
        self.function = function
        vars(self).update(attributes)

    def forward(self, question):
        return self.function(self, question)


def call_sync(module, **inputs):
    return module(**{"question": "q", **inputs})


def call_async(module, **inputs):
    return asyncio.run(module.acall(**{"question": "q", **inputs}))
