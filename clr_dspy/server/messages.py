"""Turns a message, as either route's clients send it, into a role and a text."""

from typing import Any

from clr_dspy.server.problems import unsupported


def as_text(message: Any, place: str) -> Any:
    """Join its text parts and earlier tool calls. What is malformed is left for validation to name."""
    if not isinstance(message, dict):
        return message
    if message.get("audio"):
        raise unsupported(place, f"{place} holds audio; only text is supported")
    role, content = message.get("role"), message.get("content")
    if content is None and role == "assistant":
        content = message.get("refusal") or ""
    if isinstance(content, list):
        content = "\n".join(_part_text(part, f"{place}.content.{i}") for i, part in enumerate(content))
    if isinstance(content, str):
        calls = message.get("tool_calls") or message.get("function_call") or []
        lines = [_call_text(call, place) for call in (calls if isinstance(calls, list) else [calls])]
        content = "\n".join([content, *lines]).strip()
    return {"role": "tool" if role == "function" else role, "content": content}


def from_item(item: Any, place: str) -> Any:
    """An input item of `/v1/responses`, as a chat message."""
    match item.get("type") if isinstance(item, dict) else None:
        case None | "message":
            return item
        case "reasoning":  # Clients send back the whole output of earlier turns.
            return {"role": "system", "content": ""}
        case "function_call":
            return {"role": "assistant", "function_call": item}
        case "function_call_output":
            return {"role": "tool", "content": item.get("output")}
    raise unsupported(place, f"{place} is not a message, a function call or its output")


def _call_text(call: Any, place: str) -> str:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or "name" not in function:
        raise unsupported(place, f"{place} holds a tool call that names no function")
    return f"Called the tool {function['name']} with {function.get('arguments') or '{}'}"


def _part_text(part: Any, place: str) -> str:
    kind = part.get("type") if isinstance(part, dict) else None
    key = "text" if kind in ("input_text", "output_text") else kind
    if key not in ("text", "refusal") or not isinstance(text := part.get(key), str):
        raise unsupported(place, f"{place} is not a text part; images, audio and files are not supported")
    return text
