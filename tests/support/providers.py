"""Loopback stand-ins for the providers' wire formats. They show mechanics, never accuracy."""

import uuid
from dataclasses import dataclass

from aiohttp import web

from tests.support.server import Request, Server, solution

TEXT = solution("42", ["true step"])
KEY = "d0-not-show-0123456789"
ROUTE_SETTINGS = {
    "compatible": {"model": "Qwen/Qwen3-8B"},
    "chat": {"model": "openai/gpt-4.1-mini"},
    "responses": {"model": "openai/gpt-4.1-mini", "api": "responses"},
    "anthropic": {"model": "anthropic/claude-sonnet-4-5"},
    "gemini": {"model": "gemini/gemini-2.5-flash"},
    "ollama": {"model": "ollama_chat/qwen3:8b"},
}


def chat(text, cut_off):
    message = {"role": "assistant", "content": text, "reasoning_content": "Hmm."}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": "length" if cut_off else "stop"}],
        "usage": {
            "prompt_tokens": 20,
            "completion_tokens": 10,
            "total_tokens": 30,
            "completion_tokens_details": {"reasoning_tokens": 4},
        },
    }


def responses(text, cut_off):
    status = "incomplete" if cut_off else "completed"
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"id": "msg_1", "type": "message", "role": "assistant", "status": status, "content": content}
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 0,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "output": [{"id": "rs_1", "type": "reasoning", "summary": []}, *([message] if text else [])],
        "usage": {
            "input_tokens": 20,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": 10,
            "output_tokens_details": {"reasoning_tokens": 4},
            "total_tokens": 30,
        },
    }


def anthropic(text, cut_off):
    thinking = {"type": "thinking", "thinking": "Let me see now", "signature": "c2ln"}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "content": [thinking, *([{"type": "text", "text": text}] if text else [])],
        "stop_reason": "max_tokens" if cut_off else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 20, "output_tokens": 10},
    }


def gemini(text, cut_off):
    parts = {"parts": [{"text": "Hmm.", "thought": True}, {"text": text}]} if text else {}
    return {
        "candidates": [
            {
                "index": 0,
                "content": {"role": "model", **parts},
                "finishReason": "MAX_TOKENS" if cut_off else "STOP",
            }
        ],
        # Thoughts are counted apart from the candidates here.
        "usageMetadata": {
            "promptTokenCount": 20,
            "candidatesTokenCount": 6,
            "thoughtsTokenCount": 4,
            "totalTokenCount": 30,
        },
    }


def ollama(text, cut_off):
    return {
        "created_at": "2026-01-01T00:00:00Z",
        "message": {"role": "assistant", "content": text or "", "thinking": "Hmm."},
        "done": True,
        "done_reason": "length" if cut_off else "stop",
        "prompt_eval_count": 20,
        "eval_count": 10,
    }


ROUTES = {
    "/v1/chat/completions": chat,
    "/v1/responses": responses,
    "/v1/messages": anthropic,
    ":generateContent": gemini,
    "/api/chat": ollama,
}


@dataclass
class Refusal:
    status: int
    body: dict
    headers: dict | None = None


class Provider(Server):
    """Answers on every route of `ROUTES`: with each of `refusals` in turn, then with `text`."""

    def __init__(self):
        self.text, self.cut_off, self.refusals = TEXT, False, []
        self.other_paths = []
        self.edit = lambda body: None  # Changes a reply before it leaves.
        super().__init__()

    async def _start(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/{uuid.uuid4().hex[:8]}/v1"

    async def _handle(self, http):
        write = next((write for end, write in ROUTES.items() if http.path.endswith(end)), None)
        if write is None or "/v1/v1/" in http.path or "/v1/api/" in http.path:
            self.other_paths.append(http.path)
            return web.json_response({"detail": "Not Found"}, status=404)
        body = await http.json()
        self.requests.append(Request(body, dict(http.headers), http.path_qs))
        if self.refusals:
            refusal = self.refusals.pop(0)
            return web.json_response(refusal.body, status=refusal.status, headers=refusal.headers)
        reply = {"model": body.get("model"), **write(self.text, self.cut_off)}
        self.edit(reply)
        return web.json_response(reply)
