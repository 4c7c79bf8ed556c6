import json

import pytest

from tests.evals.logs import SMALL, write_run
from tests.evals.scripted import model, write_problems
from tests.support.server import error

TOO_LONG = error(400, "This model's maximum context length is 8 tokens", "context_length_exceeded")


def command(server, tmp_path, *more):
    data = write_problems(tmp_path / "data.jsonl")
    return (
        "eval",
        data,
        "--out",
        tmp_path / "run",
        "--model",
        "m",
        "--api-base",
        server.url,
        "--k",
        3,
        "--m",
        2,
        *more,
    )


def test_dry_run_then_eval_then_replay_and_report(cli, serve, tmp_path):
    server = serve(model)
    due = json.loads(cli(*command(server, tmp_path, "--dry-run", "--json", "--limit", 2, "--repeats", 3)).out)
    assert (due["problems"], due["calls"], server.requests, (tmp_path / "run").exists()) == (2, 72, [], False)

    paused = cli(*command(server, tmp_path, "--cap-calls", 20))
    assert (paused.code, "Paused at the cap on calls" in paused.err, len(server.requests)) == (0, True, 20)
    run = cli(*command(server, tmp_path))
    assert "CLR helps: CLR@3 against Cons@6 is +100.0" in run.out
    assert "trials 6/6 CLR 100.0% right, 2,160 tokens" in run.err
    assert json.loads(cli(*command(server, tmp_path, "--json")).out)["problems"] == 6
    assert len(server.requests) == 72

    assert json.loads(cli("replay", tmp_path / "run", "--json").out)["accuracy"] == 1
    assert cli("report", tmp_path / "run").out.strip() == str(tmp_path / "run" / "report.html")


def test_bad_data_costs_nothing(cli, serve, tmp_path):
    server = serve(model)
    argv = command(server, tmp_path)
    with argv[1].open("a") as file:
        file.write('{"id": "p7", "problem": "No gold?"}\n')
    run = cli(*argv)
    assert (run.code, "data.jsonl" in run.err, "7" in run.err, server.requests) == (1, True, True, [])


def test_an_outage_is_an_error_and_a_long_prompt_is_a_result(cli, serve, tmp_path):
    refused = cli(*command(serve(lambda _: error(400, "unknown parameter")), tmp_path, "--limit", 1))
    assert (refused.code, "unknown parameter" in refused.err) == (1, True)
    server = serve(lambda request: TOO_LONG if "1 + 0" in request.prompt else model(request))
    figures = json.loads(cli(*command(server, tmp_path, "--limit", 2, "--json")).out)
    assert (figures["pending"], figures["compliance"]["answered"]) == (0, 0.5)


@pytest.mark.parametrize("stages", [("solve", "plain"), ("falsify",)])
def test_a_stage_that_is_always_refused_is_an_error_and_its_settings_may_change(cli, serve, tmp_path, stages):
    def script(request):
        return TOO_LONG if request.stage in stages and request.body["max_tokens"] > 1000 else model(request)

    server, config = serve(script), tmp_path / "clr.toml"
    role = "falsifier" if "falsify" in stages else "solver"
    argv = command(server, tmp_path, "--limit", 2, "--config", config, "--no-cache")
    config.write_text(f"[{role}]\nmax_tokens = 9000\n")
    for _ in range(2):
        before, run = len(server.requests), cli(*argv)
        assert (run.code, "maximum context length" in run.err, len(server.requests) > before) == (
            1,
            True,
            True,
        )
    config.write_text(f"[{role}]\nmax_tokens = 900\n")
    figures = json.loads(cli(*argv, "--json").out)
    assert (figures["trials"], figures["methods"]["clr"]["accuracy"]["value"]) == (2, 1)
    assert figures["usage"]["billed"]["calls"] == 24
    config.write_text(f"[{role}]\nmax_tokens = 800\n")
    assert "max_tokens changed" in cli(*argv).err


def test_replay_of_a_run_takes_other_settings(cli, tmp_path):
    write_run(tmp_path, SMALL, k=3, m=2)

    def replayed(*flags):
        summary = json.loads(cli("replay", tmp_path, "--json", *flags).out)
        return summary["accuracy"], summary["mean_calls"]

    assert replayed() == (0.4, 5.8)
    assert replayed("--k", 1) == (0.4, 2)
    assert replayed("--exponent", 1)[0] == 0.6
    assert replayed("--plain") == (0.4, 3)
    assert replayed("--baseline") == (0.6, 6)
    assert replayed("--k", 1, "--shuffles", 9) == replayed("--k", 1, "--shuffles", 9)
    assert "fewer than k=9" in cli("replay", tmp_path, "--k", 9).err
