"""What the stand-in model server can be told to answer, in no particular wire format."""

import json
import threading
from dataclasses import dataclass, field, replace


class Gate:
    """Holds every reply that it is attached to, until it is released."""

    def __init__(self):
        self.reached = threading.Event()
        self.released = threading.Event()
        self.abandoned = threading.Event()
        """A client hung up while it was being held."""

    def release(self):
        self.released.set()


@dataclass(frozen=True)
class Failure:
    """An error, which each wire format wraps in its own envelope."""

    status: int
    message: str
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Raw:
    """Bytes sent as they are, for servers and proxies that follow no format."""

    body: bytes
    content_type: str
    status: int = 200


@dataclass(frozen=True)
class Answer:
    text: str = ""
    calls: tuple = ()
    """Pairs of a tool's name and its arguments as JSON text."""
    thought: str | None = None
    note: str | None = None
    stop: str | None = None
    usage: dict | None = field(default_factory=dict)
    call_id: str | None = None
    streamed: bool = True
    cut: str | None = None
    failure: Failure | None = None
    gate: Gate | None = None
    gate_mid_stream: bool = False
    end_gate: Gate | None = None
    is_endless: bool = False

    def saying(self, text):
        return replace(self, text=text)

    def thinking(self, thought):
        return replace(self, thought=thought)

    def noting(self, note):
        """On the Anthropic wire, writes a progress update before the calls."""
        return replace(self, note=note)

    def stopped(self, why):
        """Ends for `length`, `refused`, or any other finish reason as the wire would send it."""
        return replace(self, stop=why)

    def with_usage(self, input, output, *, cache_read=0, cache_write=0):
        """`input` includes the cached tokens."""
        counts = {"input": input, "output": output, "read": cache_read, "write": cache_write}
        return replace(self, usage=counts)

    def without_usage(self):
        return replace(self, usage=None)

    def with_call_id(self, call_id):
        """Gives every call this one id, or none if it is empty."""
        return replace(self, call_id=call_id)

    def unstreamed(self):
        """Ignores `stream`, and answers with one JSON document."""
        return replace(self, streamed=False)

    def cut_off(self, *, cleanly=True):
        """Stops half-way through the last text or arguments: by ending the body, or hanging up."""
        return replace(self, cut="end" if cleanly else "hang up")

    def endless(self):
        """Sends the second half of the last text or arguments again until the client hangs up."""
        return replace(self, is_endless=True)

    def failing(self, failure):
        """Sends `error(...)` as an event, half-way through a stream that began with 200."""
        return replace(self, failure=failure)

    def held(self, gate, *, mid_stream=False):
        """Waits at the gate before the first byte, or half-way through the stream."""
        return replace(self, gate=gate, gate_mid_stream=mid_stream)

    def held_before_end(self, gate):
        """Waits at the gate once all of the text has been sent."""
        return replace(self, end_gate=gate)


def say(text):
    return Answer(text=text)


def call(name, /, **arguments):
    return raw_call(name, json.dumps(arguments))


def raw_call(name, arguments):
    """A call whose arguments are this very text, be it JSON or not."""
    return Answer(calls=((name, arguments),))


def calls(*answers):
    """Several calls in one reply: `calls(call("a"), call("b"))`."""
    return Answer(calls=tuple(each for answer in answers for each in answer.calls))


def error(status, message="The stand-in was told to fail.", *, retry_after=None, code=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Failure(status, message, code, headers)


def raw(body, content_type="text/html", status=200):
    return Raw(body.encode(), content_type, status)


def hang_up():
    """Closes the connection without a byte of an answer."""

    def answer(_request):
        raise ConnectionAbortedError

    return answer


def overflow():
    """The prompt does not fit, in the words of whichever vendor is asked."""

    def answer(request):
        if request.wire == "anthropic":
            return error(400, "prompt is too long: 210000 tokens > 200000 maximum")
        message = "Your input exceeds the context window of this model."
        return error(400, message, code="context_length_exceeded")

    return answer


def model_gone():
    """The model is shut down, in the words of whichever vendor is asked."""

    def answer(request):
        name = request.body["model"]
        if request.wire == "anthropic":
            return error(404, f"model: {name}")
        if request.wire == "ollama":
            return error(404, f"model '{name}' not found")
        message = f"The model `{name}` does not exist or you do not have access to it."
        return error(404, message, code="model_not_found")

    return answer


def spend_limit():
    """Anthropic's answer once the limit that its user has set is reached."""
    return error(400, "You have reached your specified API usage limits. You will regain access.")


def attempts(*replies):
    """One reply for each attempt at the same step. The last one then repeats."""
    left = list(replies)
    lock = threading.Lock()

    def answer(_request):
        with lock:
            return left.pop(0) if len(left) > 1 else left[0]

    return answer
