import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from clr_dspy.cli import serve as command
from clr_dspy.cli.output import note
from clr_dspy.config import load_config
from clr_dspy.server import access
from clr_dspy.server.limits import Limits
from clr_dspy.server.service import Service
from tests.support.server import Reply, claims, in_turn, solution


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_prints_its_port_and_a_signal_ends_it_in_mid_vote(cli, serve, monkeypatch, stop):
    upstream = serve(in_turn(solution("42", claims(2)), falsify=lambda request: Reply(delay=60)))

    def visit(url):
        with openai.OpenAI(base_url=url, api_key="none", timeout=20) as client:
            try:
                client.chat.completions.create(model="any", messages=[{"role": "user", "content": "Q"}])
            except openai.APIStatusError as error:
                return error

    def interrupt():
        try:
            upstream.wait_for(lambda: upstream.of("falsify"), seconds=20)
        finally:
            os.kill(os.getpid(), stop)

    with ThreadPoolExecutor() as pool:
        jobs = []

        def ready(printed):
            assert printed["url"] == f"http://127.0.0.1:{printed['port']}/v1"
            jobs.extend([pool.submit(visit, printed["url"]), pool.submit(interrupt)])

        monkeypatch.setattr(command, "show_json", ready)
        run = cli("serve", "--port", 0, "--json", "--model", "x", "--api-base", upstream.url, "--k", 1)
    error = jobs[0].result()
    assert (run.code, error.status_code, error.body["usage"]["total_tokens"]) == (0, 503, 30)
    assert "billed 1 calls and 30 tokens" in run.err
    upstream.wait_for(lambda: upstream.dropped == 1, seconds=20)


@pytest.mark.parametrize("state", ["never open", "closed", "broken pipe"])
def test_a_log_that_cannot_be_written_costs_no_answer(front, monkeypatch, state):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as stderr, monkeypatch.context() as patch:
        if state == "closed":
            stderr.close()
        patch.setattr(sys, "stderr", None if state == "never open" else stderr)
        assert front(notify=note).ask().clr["answer"] == "42"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--port", 70000], "0 to 65535"),
        (["--max-running", 0], "max_running"),
        (["--k", 8, "--max-k", 4], "below k"),
    ],
)
def test_a_bad_set_up_is_one_clear_line(cli, flags, message):
    run = cli("serve", "--port", 0, *flags)
    assert (run.code, run.out, run.err.count("\n")) == (1, "", 1)
    assert message in run.err


def test_beyond_loopback_it_needs_a_key(cli, monkeypatch):
    opened = []
    monkeypatch.setattr(socket, "create_server", lambda address, family: opened.append(address))
    for key, message in ((" ", "set CLR_DSPY_SERVER_KEY"), ("clé secrète", "printable ASCII")):
        monkeypatch.setenv("CLR_DSPY_SERVER_KEY", key)
        run = cli("serve", "--host", "0.0.0.0")
        assert (run.code, opened) == (1, [])
        assert message in run.err
    monkeypatch.setenv("CLR_DSPY_SERVER_KEY", "open-sesame\n")
    access.listen("0.0.0.0", 0, access.server_key())
    assert opened == [("0.0.0.0", 0)]


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        run = cli("serve", "--port", port)
    assert run.code == 1
    assert f"port {port}" in run.err


def test_the_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install '.[serve]'" in cli("serve").err


def test_the_embedded_model_is_served_with_its_own_defaults():
    service = Service(load_config(default_model="embedded"), Limits(), print)
    assert (service.model, service.max_k) == ("embedded", 4)


def test_help_imports_neither_dspy_nor_the_extra():
    code = (
        "import atexit, json, sys; from clr_dspy.cli import main; "
        "atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr)); main(['serve', '--help'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--max-queue" in done.stdout
    assert not {"dspy", "fastapi", "uvicorn"} & set(json.loads(done.stderr))
