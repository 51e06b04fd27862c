"""The contracts, and what the model asks for in each run. All of it follows from the seed."""

import json
from dataclasses import dataclass, field

from tests.support.model_server import call, calls

TIMEOUT = 5
"""Of each action, in seconds."""

CAPS = {"model_calls": 4, "tokens": 14_000, "usd": 0.06}
OPAQUE = ("opaque", "staged", "asked")
"""The actions that have neither a key nor a check. Nor have their undos."""

KINDS = ("plain", "failing", "plain", "asking", "sharing", "failing", "plain", "spending")
_TOOLS = ("read", "keyed", "checkable", "opaque", "keyed", "checkable", "opaque", "staged", "file")


@dataclass
class Job:
    name: str
    kind: str
    contract: str
    """Mostly its own, because a doubt blocks its tool in every run of the contract."""
    cap: str | None = None
    """The budget that it runs into."""
    replies: list = field(default_factory=list)
    titles: dict = field(default_factory=dict)
    """The tool of each ticket that it asks for."""
    files: list = field(default_factory=list)
    denies: bool = False
    run_id: str | None = None
    run: object = None
    """Its view, once it has closed."""

    @property
    def ending(self):
        """`succeeded`, or the layer that fails it."""
        return {"failing": "verifier", "spending": "budget"}.get(self.kind, "succeeded")

    def ask_for(self, *tools, title=None):
        """Adds a reply that calls these."""
        asked = []
        for tool in tools:
            name = title or f"{self.name}-{len(self.replies)}-{len(asked)}"
            self.titles[name] = tool
            asked.append(call(tool, title=name))
        self.replies.append(calls(*asked))

    def write(self):
        """The patch would add a second line if it were made twice."""
        self.files.append(path := f"files/{self.name}-{len(self.replies)}.txt")
        write = call("write_file", path=path, content="end\n")
        patch = call("patch", path=path, old_string="end", new_string="line\nend")
        self.replies.append(calls(write, patch))


def plan(count, random):
    return [_job(number, random) for number in range(count)]


def _job(number, random):
    round_, kind = divmod(number, len(KINDS))
    job = Job(f"job{number}", KINDS[kind], contract=f"job{number}")
    if job.kind == "spending":
        job.cap = list(CAPS)[round_ % len(CAPS)]
        for _ in range(20):
            job.ask_for(random.choice(("keyed", "checkable", "opaque")))
        return job
    offered = _TOOLS
    if job.kind == "sharing":
        job.contract = f"shared{round_ // 3}"
        job.ask_for("once", title=job.contract)
        offered = [tool for tool in _TOOLS if tool not in ("opaque", "staged")]
    if job.kind == "asking":
        job.denies = round_ % 3 == 1
        job.ask_for("asked")
    for size in (2, 3):
        tools = random.sample(offered, size)
        job.ask_for(*(tool for tool in tools if tool != "file"))
        if "file" in tools:
            job.write()
    job.replies.append("This fails the verifier." if job.kind == "failing" else "Done.")
    return job


def write_contracts(jobs, folder, tickets, receiver):
    """Returns the path of each, by name."""
    actions = _actions(tickets.url)
    tools = [*actions, "write_file", "patch"]
    contract = {
        "outcome": "The job <{input.job}> is done.",
        "inputs": {"job": "string"},
        "tools": tools,
        "actions": actions,
        "authority": {
            "alone": [tool for tool in tools if tool not in ("staged", "asked")],
            "after_verify": ["staged"],
            "ask": ["asked"],
        },
        "verifier": {"report": {"contains": "Done"}},
        "recovery": {"repairs": 0},
        "consumer": {
            "name": "owner",
            "decides": "Nothing.",
            "deliver": [f"webhook:{receiver.url}/reports", "file:reports/{run}.md"],
        },
    }
    paths = {}
    for name, cap in {job.contract: job.cap for job in jobs}.items():
        budget = {"time": "1h", "retries": 10} | ({cap: CAPS[cap]} if cap else {})
        paths[name] = folder / f"{name}.yaml"
        paths[name].write_text(json.dumps(contract | {"budget": budget}))
    return paths


def _actions(url):
    body = {"json": {"title": "{param.title}"}}
    delete = {"delete": f"{url}/tickets/{{result.id}}"}
    # The service makes a ticket for each of these requests, whatever its key.
    plain = {"do": {"post": f"{url}/plain/tickets", **body}}
    checkable = {**plain, "check": {"get": f"{url}/by-key/{{key}}"}, "undo": delete}
    # By key, since an effect that a person has ruled on has no result.
    opaque = {**plain, "undo": {"post": f"{url}/by-key/{{key}}/close"}}
    actions = {
        "read": {"do": {"get": f"{url}/about/{{param.title}}"}},
        "keyed": {"do": {"post": f"{url}/tickets", **body}, "idempotent": True, "undo": delete},
        "checkable": checkable,
        **dict.fromkeys(OPAQUE, opaque),
        "once": {**checkable, "once_per": "{param.title}"},
    }
    common = {"description": "Tickets.", "params": {"title": "string"}, "timeout": f"{TIMEOUT}s"}
    return {name: common | action for name, action in actions.items()}
