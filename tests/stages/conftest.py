import warnings
from contextlib import ExitStack

import dspy
import pytest

from clr_dspy import CLRWarning
from tests.stages.world import Model, call_async, call_sync


@pytest.fixture(autouse=True)
def _no_unexpected_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", CLRWarning)
        yield


@pytest.fixture
def model(serve):
    """Starts a scripted `Model`, and makes it the configured LM."""
    with ExitStack() as stack:

        def start(*answers, engine="auto", **parts):
            server = serve(Model(*answers, **parts))
            stack.enter_context(dspy.context(lm=server.lm(engine=engine, num_retries=0)))
            return server

        yield start


@pytest.fixture(params=[call_sync, call_async], ids=["sync", "async"])
def ask(request):
    return request.param
