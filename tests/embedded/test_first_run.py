"""What `clr-dspy solve` does with no model named. A scripted server stands in for the embedded model."""

import json
from pathlib import Path

import pytest

from clr_dspy import embedded
from clr_dspy.config import load_config
from tests.support.server import in_turn, solution

RIGHT = solution("15", ["4 * 6 = 24", "24 - 9 = 15"])
SLIP = solution("16", ["4 * 6 = 24", "24 - 9 = 16"])


@pytest.fixture
def server(serve, monkeypatch):
    server = serve(in_turn(RIGHT, SLIP, SLIP, SLIP))
    server.loaded = []

    def stand_in(model, **_):
        server.loaded.append(model)
        return server.lm()

    monkeypatch.setattr(embedded, "embedded_lm", stand_in)
    return server


def test_the_arithmetic_check_alone_weighs_the_vote_and_the_output_says_so(cli, server):
    run = cli("solve", "How many?")
    assert (len(server.of("solve")), server.of("falsify")) == (4, [])
    assert run.out.startswith("Answer: 15\n")
    assert "Claims checked by arithmetic, and by no model\n" in run.out
    assert "  CHECKS ONLY: 24 - 9 = 15\n" in run.out
    assert "  REFUTED: 24 - 9 = 16 [arithmetic]\n" in run.out


@pytest.mark.parametrize("flags", [("--model", "embedded"), ("--falsifier-model", "embedded")])
def test_a_named_model_checks_claims_as_it_always_did(cli, server, flags):
    run = cli("solve", "How many?", *flags)
    assert (set(server.loaded[-1:]), len(server.of("falsify"))) == ({embedded.DEFAULT_MODEL}, 4)
    assert f"Claims checked by {server.lm().model}\n" in run.out


def test_a_setting_of_the_users_outranks_a_default(cli, server, monkeypatch):
    monkeypatch.setenv("CLR_DSPY_FALSIFY", "true")
    assert f"Claims checked by arithmetic, {server.lm().model}\n" in cli("solve", "How many?").out


def test_an_evaluation_keeps_the_released_defaults_so_that_its_runs_resume(cli, server, tmp_path):
    data = tmp_path / "data.jsonl"
    data.write_text(json.dumps({"question": "How many?", "answer": "15"}))
    assert cli("eval", data, "--out", tmp_path / "run", "--no-baseline").code == 0
    assert (set(server.loaded), len(server.of("falsify"))) == ({embedded.DEFAULT_MODEL}, 4)


@pytest.mark.parametrize("name", ["recorded", "gsm8k"])
def test_the_planned_runs_check_with_smollm3_at_temperature_0(name):
    config = load_config(Path(__file__).parents[2] / "evals" / "embedded" / f"{name}.toml")
    (falsifier,) = config.falsifier or config.solver
    assert (falsifier.model, falsifier.temperature) == ("embedded/HuggingFaceTB/SmolLM3-3B", 0)
    assert (config.k, config.m, config.template) == (4, 2, "small")
