"""A real llama.cpp server with a real, tiny model, reached over HTTP as any user's server is."""

import subprocess
import sys

import dspy
import pytest

from clr_dspy import NoAnswerError
from clr_dspy.config import Config

pytestmark = pytest.mark.real_model

_SERVER = """
import sys, xllamacpp
from clr_dspy.embedded.weights import fetch

params = xllamacpp.CommonParams()
params.model.path = str(fetch("HuggingFaceTB/SmolLM2-135M-Instruct", None, lambda notice: None))
params.n_ctx, params.n_parallel, params.verbosity = 1024, 1, 0
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
params.hostnames, params.api_keys, params.warmup = ["127.0.0.1"], ["right-key"], False
server = xllamacpp.Server(params)
print(server.listening_address, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def address():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _SERVER], **pipes) as server:
        try:
            yield next(line.strip() for line in server.stdout if line.startswith("http://127.0.0.1"))
        finally:
            server.kill()


@pytest.mark.filterwarnings("ignore::clr_dspy.CLRWarning")
def test_a_real_server_honours_the_settings_and_its_errors_are_read(address, monkeypatch):
    def calls(question="Invent a story.", k=2, **settings):
        solver = {
            "model": "local",
            "api_base": address,
            "api_key_env": "LOCAL_KEY",
            "max_tokens": 6,
            **settings,
        }
        try:
            return Config(k=k, cache=False, solver=[solver]).self_consistency()(question=question).clr.calls
        except NoAnswerError as error:
            return error.result.calls

    monkeypatch.setenv("LOCAL_KEY", "right-key")
    # So hot a model writes noise, unless top_k arrives and leaves it one choice.
    hot = {"top_p": 1, "extra_body": {"temperature": 50, "min_p": 0, "ignore_eos": True}}
    wild, narrow = calls(top_k=1000, **hot), calls(top_k=1, **hot)
    assert wild[0].reply != wild[1].reply
    assert narrow[0].reply == narrow[1].reply
    assert {(call.output_tokens, call.failure.cause) for call in wild + narrow} == {(6, "truncated")}

    assert all(0 < call.cached_tokens < call.input_tokens for call in narrow)

    grammar = r'root ::= "<answer>" [1-9] "</answer>"'
    (call,) = calls(k=1, max_tokens=30, extra_body={"grammar": grammar})
    assert (call.failure, call.billed, call.input_tokens > 50) == (None, True, True)

    (call,) = calls("word " * 2000, k=1)
    assert call.failure.message.startswith("ContextWindowExceededError")

    monkeypatch.setenv("LOCAL_KEY", "wrong-key")
    with pytest.raises(dspy.LMAuthError):
        calls()
