"""Stands in for llama.cpp inside the real worker process. The last message says what to do."""

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace


def CommonParams():
    return SimpleNamespace(
        model=SimpleNamespace(), cpuparams=SimpleNamespace(), cpuparams_batch=SimpleNamespace()
    )


class Refusing(BaseHTTPRequestHandler):
    """Saving and restoring a slot fail, as on a full disk."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(500)
        self.end_headers()


class Server:
    def __init__(self, params):
        print("noise on stdout", flush=True)
        print("noise on stderr", file=sys.stderr, flush=True)
        self.path = params.model.path
        self.scratch = params.slot_save_path
        self.meeting = threading.Barrier(params.n_parallel, timeout=20)
        http = HTTPServer(("127.0.0.1", 0), Refusing)
        threading.Thread(target=http.serve_forever, daemon=True).start()
        self.listening_address = f"http://127.0.0.1:{http.server_port}"
        if self.path.endswith("slow.gguf"):
            time.sleep(60)

    def handle_chat_completions(self, body, receive):
        order = body["messages"][-1]["content"]
        if body.get("max_tokens") == 1 and order != "overflow":
            order = "read the prompt"
        if order == "meet":
            self.meeting.wait()
        if order == "bug":
            raise KeyError("bug")
        if order == "break off":
            receive({"choices": [{"delta": {"content": "half a"}}]})
            return
        if order == "crash":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(3)
        if order == "overflow":
            receive({"error": {"code": 400, "type": "exceed_context_size_error", "message": "too long"}})
            return
        if order == "for ever":
            with open(self.path + ".busy", "a") as busy:
                busy.write(".")
            while not receive({"choices": [{"delta": {"content": "on and "}}]}):
                time.sleep(0.01)
            return
        echo = body | {"pid": os.getpid(), "scratch": self.scratch}
        receive([{"choices": [{"delta": {"content": json.dumps(echo)}}]}])
        receive({"choices": [{"delta": {}, "finish_reason": "length" if order == "cut" else "stop"}]})
        cached = {"cached_tokens": 2 if order == "read the prompt" else 6}
        usage = {"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": cached}
        receive({"choices": [], "usage": usage})


llama_flash_attn_type = SimpleNamespace(LLAMA_FLASH_ATTN_TYPE_DISABLED=0)
