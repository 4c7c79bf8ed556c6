import pickle
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import cloudpickle
import dspy
import pytest

from clr_dspy import CLRModule, CLRWarning, ConfigError, SelfConsistency
from tests.stages.world import Model, Scripted, TwoCalls, fields, parts

LOAD_BOTH = """
import sys, warnings, dspy
from clr_dspy import CLRModule
from tests.stages.world import TwoCalls

folder, url = sys.argv[1:]
lm = dspy.LM("hosted_vllm/scripted", api_base=url, api_key="new", engine="auto")
fresh = CLRModule(solver=TwoCalls(), solver_lm=lm)
fresh.load(f"{folder}/state.json")
whole = dspy.load(f"{folder}/program", allow_pickle=True)
whole.solver_lms = lm
print(fresh.k, fresh(question="q").answer, whole.k, whole(question="r").answer)
"""


def tuned_solver():
    solver = TwoCalls()
    solver.plan.signature = solver.plan.signature.with_instructions("Tuned.")
    solver.work.demos = [dspy.Example(question="1 + 1", plan="Add.", answer="2")]
    solver._compiled = True
    return solver


def test_a_tuned_solver_saves_without_secrets_and_runs_in_a_new_process(serve, tmp_path):
    server, solver = serve(Model()), tuned_solver()
    solver.set_lm(server.lm(engine="auto", api_key="SECRET", extra_headers={"X-Key": "SECRET"}))
    clr = CLRModule(k=2, m=2, solver=solver)
    clr(question="SECRET question")
    clr.save(tmp_path / "state.json")
    clr.save(tmp_path / "state.pkl")
    clr.save(tmp_path / "program", save_program=True)
    assert not [file for file in tmp_path.rglob("*.*") if b"SECRET" in file.read_bytes()]
    assert solver._compiled, "the user's own object is left alone"

    server.requests.clear()
    command = [sys.executable, "-c", LOAD_BOTH, tmp_path, server.url]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.stdout == "2 42 2 42\n", done.stderr
    assert [request.headers["Authorization"] for request in server.requests] == ["Bearer new"] * 16
    assert sum("Tuned." in request.system for request in server.requests) == 4
    assert sum(len(request.body["messages"]) == 4 for request in server.requests) == 4


def with_lm(self, question):
    with dspy.context(lm=self.lm):
        return self.predict(question=question)


def holding(lm, *arguments):
    return True


class Helper:
    def __init__(self, lm):
        self.predict = dspy.Predict("question -> answer")
        self.predict.lm = lm

    def look_up(self, query: str):
        return query


HOLDERS = {
    "attribute": lambda lm: {"solver": Scripted(with_lm, lm=lm)},
    "container": lambda lm: {"solver": Scripted(with_lm, lms={"all": [lm]})},
    "object": lambda lm: {"solver": Scripted(with_lm, helper=Helper(lm))},
    "inner vote": lambda lm: {"solver": CLRModule(solver=Scripted(with_lm, lm=lm), falsifier_lm=lm)},
    "agent's tool": lambda lm: {"solver": dspy.ReAct("question -> answer", tools=[Helper(lm).look_up])},
    "closure": lambda lm: {"checks": [lambda inputs, candidate: bool(lm)]},
    "partial": lambda lm: {"checks": [partial(holding, lm)]},
    "tool": lambda lm: {"tools": [Helper(lm).look_up]},
    "judge": lambda lm: {"judge_lm": lm},
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_no_lm_is_pickled_with_its_key_wherever_it_is_held(serve, holder):
    lm = serve().lm(engine="auto", api_key="SECRET")
    data = cloudpickle.dumps(CLRModule(**holder(lm)))
    assert b"SECRET" not in data
    with pytest.warns(CLRWarning, match="without the secrets in its api_key"):
        assert isinstance(pickle.loads(data), CLRModule)


def test_a_solvers_own_lm_keeps_its_key_in_a_copy_and_its_host_in_a_pickle(serve):
    server = serve(Model())
    solver = Scripted(with_lm, lm=server.lm(engine="auto"), predict=dspy.Predict("question -> answer"))
    vote = SelfConsistency(k=1, solver=solver)
    vote.deepcopy()(question="q")
    with pytest.warns(CLRWarning, match="without the secrets"):
        loaded = pickle.loads(pickle.dumps(vote))
    loaded(question="r")
    assert [request.headers["Authorization"] for request in server.requests] == [
        "Bearer test-key",
        "Bearer not-saved",
    ]


def test_an_lm_that_may_hide_a_secret_stops_the_pickling(serve):
    with pytest.raises(ConfigError, match="cannot be saved without its secrets"):
        pickle.dumps(CLRModule(solver=Scripted(with_lm, lm=serve().lm(client=Helper(None)))))


class Program(dspy.Module):
    def __init__(self, lm):
        agent = dspy.ReAct("question -> answer", tools=[self.look_up])
        agent.lm = lm
        self.clr = CLRModule(solver=agent, checks=[self.look_up, partial(holding, lm)])

    def look_up(self, query: str = ""):
        return self


def test_checks_and_tools_that_are_methods_of_the_program_stay_its_methods(serve):
    with pytest.warns(CLRWarning, match="without the secrets"):
        loaded = pickle.loads(cloudpickle.dumps(Program(serve().lm(engine="auto"))))
    assert loaded.clr.checks[0]() is loaded.clr.solver.tools["look_up"]() is loaded


def test_a_solver_with_a_connection_can_be_held_copied_and_saved(model, tmp_path):
    server, solver = model(), TwoCalls()
    solver.lock = threading.Lock()
    twin = CLRModule(k=1, m=2, solver=solver).deepcopy()
    twin.save(tmp_path / "state.json")
    twin.load(tmp_path / "state.json")
    assert (twin(question="q").answer, len(parts(server))) == ("42", 4)


def test_a_solver_that_was_tuned_alone_can_be_loaded_or_assigned(tmp_path):
    tuned_solver().save(tmp_path / "solver.json")
    loaded, assigned = CLRModule(solver=TwoCalls()), CLRModule(solver=TwoCalls())
    loaded.solver.load(tmp_path / "solver.json")
    assigned.solver = tuned_solver()
    for clr in (loaded, assigned):
        assert clr.dump_state()["solver.plan"]["signature"]["instructions"] == "Tuned."


@pytest.mark.parametrize("name", ["checks", "tools", "judge_lm"])
def test_a_state_asks_again_for_what_it_cannot_hold(serve, name):
    given = {"checks": [holding], "tools": [Helper(None).look_up], "judge_lm": serve().lm()}
    state = CLRModule(k=3, **{name: given[name]}).dump_state()
    with pytest.raises(ConfigError, match=f"{name}=; pass it again"):
        CLRModule().load_state(state)
    clr = CLRModule(**{name: given[name]})
    clr.load_state(state)
    assert clr.k == 3


def test_a_saved_react_agent_runs(model, tmp_path):
    calls = '{"tool_calls": [{"name": "submit", "args": {"answer": "42"}}]}'
    model(tool_calls=lambda request: fields(request, next_thought="Done.", tool_calls=calls))
    clr = CLRModule(k=2, m=2, solver=dspy.ReAct("question -> answer", tools=[Helper(None).look_up]))
    clr.save(tmp_path, save_program=True)
    clr(question="q")
    out = dspy.load(tmp_path, allow_pickle=True)(question="q")
    assert (out.answer, len(out.clr.calls), out.clr.usage["total"].billed.calls) == ("42", 6, 0)
