"""Renders the stand-in's answers in each wire format, as one document and as a stream."""

import json

from tests.support.model_requests import digest

MIDDLE = object()
"""Stands in a stream between the two halves of a text, or of a call's arguments."""

REFUSAL = {
    "type": "refusal",
    "category": "cyber",
    "explanation": "This request was declined because it could enable cyber harm.",
}
"""The `stop_details` of a refusal on the Anthropic wire."""

_ANTHROPIC_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def render(request, answer):
    """The whole reply, and the events that stream it."""
    wire = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}
    return (wire | {"ollama": _ollama})[request.wire](request, answer)


def error_document(wire, failure):
    ours = failure.status < 500
    if wire == "ollama":
        return {"error": failure.message}
    if wire == "anthropic":
        other = "invalid_request_error" if ours else "api_error"
        error = {"type": _ANTHROPIC_ERRORS.get(failure.status, other), "message": failure.message}
        details = {"details": {"error_code": failure.code}} if failure.code else {}
        return {"type": "error", "error": error | details}
    kind = "invalid_request_error" if ours else "server_error"
    code = failure.code or {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(failure.status)
    return {"error": {"message": failure.message, "type": kind, "param": None, "code": code}}


def error_event(wire, failure):
    document = error_document(wire, failure)
    if wire != "responses":
        return document
    error = {"code": document["error"]["code"] or "server_error", "message": failure.message}
    return {"type": "response.failed", "response": {"status": "failed", "error": error}}


def frame(wire, event):
    if wire == "ollama":
        return json.dumps(event, ensure_ascii=False) + "\n"
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _halves(text, event):
    middle = len(text) // 2
    return [event(text[:middle]), MIDDLE, event(text[middle:])]


def _calls(request, answer, prefix):
    for index, (name, arguments) in enumerate(answer.calls):
        fresh = f"{prefix}_{request.step}_{index}"
        yield (fresh if answer.call_id is None else answer.call_id), name, arguments


def _counts(request, answer):
    written = len(answer.text) + sum(len(name + arguments) for name, arguments in answer.calls)
    usual = {"input": request.size // 4, "output": written // 4 + 1, "read": 0, "write": 0}
    return answer.usage or usual


def _chat(request, answer):
    head = {"id": f"chatcmpl-{request.step}", "created": 0, "model": request.body["model"]}

    head |= request.marks

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return head | {"object": "chat.completion.chunk", "choices": [choice]}

    message = {"role": "assistant", "content": answer.text or None}
    events = [chunk({"role": "assistant", "content": ""})]
    if answer.thought and request.body["model"].startswith("google/gemini"):
        # As OpenRouter sends it: a signature, under the id of the call that it is for.
        call_id = next((each[0] for each in _calls(request, answer, "call")), None)
        signature = {"type": "reasoning.encrypted", "id": call_id, "data": digest(answer.thought)}
        message["reasoning_details"] = [signature]
        events.append(chunk({"reasoning_details": [signature]}))
    elif answer.thought:
        message["reasoning_content"] = answer.thought
        events += _halves(answer.thought, lambda piece: chunk({"reasoning_content": piece}))
    if answer.text:
        events += _halves(answer.text, lambda piece: chunk({"content": piece}))
    for index, (call_id, name, arguments) in enumerate(_calls(request, answer, "call")):
        call = {"type": "function"} | ({"id": call_id} if call_id else {})
        whole = call | {"function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(whole)
        opening = call | {"index": index, "function": {"name": name, "arguments": ""}}
        events.append(chunk({"tool_calls": [opening]}))
        events += _halves(
            arguments,
            lambda piece, index=index: chunk(
                {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
            ),
        )
    usual = "tool_calls" if answer.calls else "stop"
    finish = {None: usual, "refused": "content_filter"}.get(answer.stop, answer.stop)
    events.append(chunk({}, finish))
    choice = {"index": 0, "message": message, "finish_reason": finish}
    document = head | {"object": "chat.completion", "choices": [choice]}
    if answer.usage is not None:
        n = _counts(request, answer)
        document["usage"] = {
            "prompt_tokens": n["input"],
            "completion_tokens": n["output"],
            "total_tokens": n["input"] + n["output"],
            "prompt_tokens_details": {"cached_tokens": n["read"], "cache_write_tokens": n["write"]},
        }
        if request.body.get("stream_options", {}).get("include_usage"):
            events.append(chunk({}) | {"choices": [], "usage": document["usage"]})
    return document, [*events, "[DONE]"]


def _ollama(request, answer):
    def line(**message):
        message = {"role": "assistant", "content": ""} | message
        return {"model": request.body["model"], "message": message, "done": False}

    made = [
        {"id": call_id, "function": {"index": n, "name": name, "arguments": json.loads(arguments)}}
        for n, (call_id, name, arguments) in enumerate(_calls(request, answer, "call"))
    ]
    events = _halves(answer.thought, lambda half: line(thinking=half)) if answer.thought else []
    events += _halves(answer.text, lambda half: line(content=half))
    events += [line(tool_calls=[each]) for each in made]
    n = _counts(request, answer)
    end = {"done": True, "done_reason": answer.stop or "stop"}
    end |= {"prompt_eval_count": n["input"], "eval_count": n["output"]}
    whole = line(content=answer.text, thinking=answer.thought or "", tool_calls=made)
    return whole | end, [*events, line() | end]


def _responses(request, answer):
    response = {"id": f"resp_{request.step}", "object": "response", "created_at": 0}
    response |= {"model": request.body["model"], "status": "in_progress", "output": []}
    events = [{"type": "response.created", "response": response}]
    output = []

    def add(item, empty, delta, text, **tool_env):
        at = {"output_index": len(output)}
        piece = {"type": f"response.{delta}.delta", "item_id": item["id"], **at, **tool_env}
        events.append({"type": "response.output_item.added", "item": item | empty, **at})
        events.extend(_halves(text, lambda half: piece | {"delta": half}))
        events.append({"type": "response.output_item.done", "item": item, **at})
        output.append(item)

    if answer.thought:
        summary = [{"type": "summary_text", "text": answer.thought}]
        item = {"type": "reasoning", "id": f"rs_{request.step}", "summary": summary}
        item["encrypted_content"] = digest(summary)
        empty = {"summary": [], "encrypted_content": None}
        add(item, empty, "reasoning_summary_text", answer.thought, summary_index=0)
    if answer.text:
        item = {"type": "message", "id": f"msg_{request.step}", "role": "assistant"}
        item |= {"status": "completed", "phase": "commentary" if answer.calls else "final_answer"}
        item["content"] = [{"type": "output_text", "text": answer.text, "annotations": []}]
        add(item, {"content": []}, "output_text", answer.text, content_index=0, logprobs=[])
    for call_id, name, arguments in _calls(request, answer, "call"):
        item = {"type": "function_call", "id": f"fc_{request.step}_{len(output)}", "name": name}
        item |= {"call_id": call_id, "arguments": arguments, "status": "completed"}
        add(item, {"arguments": ""}, "function_call_arguments", arguments)
    document = response | {"status": "incomplete" if answer.stop else "completed", "output": output}
    if answer.stop:
        reason = {"length": "max_output_tokens", "refused": "content_filter"}
        reason = reason.get(answer.stop, answer.stop)
        document["incomplete_details"] = {"reason": reason}
    if answer.usage is not None:
        n = _counts(request, answer)
        document["usage"] = {
            "input_tokens": n["input"],
            "output_tokens": n["output"],
            "total_tokens": n["input"] + n["output"],
            "input_tokens_details": {"cached_tokens": n["read"], "cache_write_tokens": n["write"]},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
    events.append({"type": f"response.{document['status']}", "response": document})
    numbered = (e if e is MIDDLE else e | {"sequence_number": n} for n, e in enumerate(events))
    return document, list(numbered)


def _anthropic(request, answer):
    message = {"id": f"msg_{request.step}", "type": "message", "role": "assistant", "content": []}
    message |= {"model": request.body.get("model"), "stop_reason": None, "stop_sequence": None}
    closing = {}
    if answer.usage is not None:
        n = _counts(request, answer)
        message["usage"] = {
            "input_tokens": n["input"] - n["read"] - n["write"],
            "cache_read_input_tokens": n["read"],
            "cache_creation_input_tokens": n["write"],
            "output_tokens": 1,
        }
        closing["usage"] = {"output_tokens": n["output"]}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    content = []

    def add(block, empty, kind, key, text):
        at = {"index": len(content)}
        delta = {"type": "content_block_delta", **at}
        events.append({"type": "content_block_start", "content_block": block | empty, **at})
        events.extend(_halves(text, lambda half: delta | {"delta": {"type": kind, key: half}}))
        if signature := block.get("signature"):
            events.append(delta | {"delta": {"type": "signature_delta", "signature": signature}})
        events.append({"type": "content_block_stop", **at})
        content.append(block)

    def think(thought):
        block = {"type": "thinking", "thinking": thought, "signature": request.signature(thought)}
        add(block, {"thinking": "", "signature": ""}, "thinking_delta", "thinking", thought)

    if answer.thought:
        think("" if request.shows_updates else answer.thought)
    if answer.text:
        add({"type": "text", "text": answer.text}, {"text": ""}, "text_delta", "text", answer.text)
    if answer.note:
        think(answer.note if request.shows_updates else "")
    for call_id, name, arguments in _calls(request, answer, "toolu"):
        parsed = {} if answer.streamed else json.loads(arguments)
        block = {"type": "tool_use", "id": call_id, "name": name, "input": parsed}
        add(block, {"input": {}}, "input_json_delta", "partial_json", arguments)
    usual = "tool_use" if answer.calls else "end_turn"
    reasons = {None: usual, "length": "max_tokens", "refused": "refusal"}
    ending = {"stop_reason": reasons.get(answer.stop, answer.stop), "stop_sequence": None}
    ending["stop_details"] = REFUSAL if ending["stop_reason"] == "refusal" else None
    events += [{"type": "message_delta", "delta": ending, **closing}, {"type": "message_stop"}]
    document = message | ending | {"content": content}
    if closing:
        document["usage"] = message["usage"] | closing["usage"]
    return document, events
