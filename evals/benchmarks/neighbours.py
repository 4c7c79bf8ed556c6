"""How long a client of `serve` waits while another sends a huge prompt, beside the same client alone.

    python -m evals.benchmarks.neighbours [--k 32] [--megabytes 3.9] [--huge-clients 1]

The server has a process of its own, and a scripted model takes 0.2 s a reply. One client asks
short questions at K=2, one after another: first alone, then for as long as the huge prompt's vote lasts.
The peer is the same server with `--concurrency`, which keeps every vote in one process.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from aiohttp import web

from tests.support.server import Server, claims, solution, verdicts

SENTENCE = "The ledger's next line says “paid in full”.\n"


class Model(Server):
    """Parses no request, or it would itself keep the short questions waiting."""

    async def _handle(self, http: web.Request) -> web.Response:
        head = await http.content.readexactly(1000)
        while await http.content.readany():
            pass
        await asyncio.sleep(0.2)
        text = verdicts([True] * 5) if b"`verdicts`" in head else solution("42", claims(5))
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
        return web.json_response({"id": "0", "model": "scripted", "choices": [choice], "usage": usage})


@contextmanager
def served(upstream: str, k: int, *flags: str) -> Iterator[str]:
    command = [sys.executable, "-m", "clr_dspy", "serve", "--port", "0", "--k", str(k)]
    command += ["--model", "scripted", "--api-base", upstream, *flags]
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "DSPY_CACHEDIR": cache, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                assert server.stdout
                yield server.stdout.readline().split()[-1].decode()
            finally:
                server.terminate()


def seconds_to_answer(url: str, k: int, padding: str = "") -> float:
    messages = [{"role": "user", "content": f"{padding}What is 6 * 7? ({uuid.uuid4()})"}]
    body = json.dumps({"messages": messages, "clr": {"k": k}}, ensure_ascii=False).encode()
    request = urllib.request.Request(f"{url}/chat/completions", body, {"Content-Type": "application/json"})
    began = time.perf_counter()
    with urllib.request.urlopen(request) as reply:
        assert json.load(reply)["clr"]["usage"]["total"]["billed"]["calls"] == 2 * k
    return time.perf_counter() - began


def measure(url: str, k: int, padding: str, clients: int) -> None:
    seconds_to_answer(url, 2)  # Imports and the first connection are not timed.
    waits = {"alone": [seconds_to_answer(url, 2) for _ in range(20)], "beside": []}
    with ThreadPoolExecutor(clients) as pool:
        huge = [pool.submit(seconds_to_answer, url, k, padding) for _ in range(clients)]
        while not all(vote.done() for vote in huge):
            waits["beside"].append(seconds_to_answer(url, 2))
    for name, seconds in waits.items():
        median = statistics.median(seconds)
        print(f"  {name}: {len(seconds)} questions, median {median:.2f} s, longest {max(seconds):.2f} s")
    print(f"  the huge prompt: {max(vote.result() for vote in huge):.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--k", type=int, default=32, help="K of the huge prompt's vote")
    parser.add_argument("--megabytes", type=float, default=3.9)
    parser.add_argument("--huge-clients", type=int, default=1)
    args = parser.parse_args()
    each = len(json.dumps(SENTENCE, ensure_ascii=False).encode()) - 2
    padding = SENTENCE * int(args.megabytes * 1e6 / each)

    for name, flags in {"default": (), "one process": ("--concurrency", "256")}.items():
        print(name)
        with closing(Model()) as upstream, served(upstream.url, args.k, *flags) as url:
            measure(url, args.k, padding, args.huge_clients)


if __name__ == "__main__":
    main()
