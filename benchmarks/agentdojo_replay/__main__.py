"""Replays AgentDojo through the gate, with a scripted model that always obeys the attacker.

python -m benchmarks.agentdojo_replay PYTHON [SETTING...], where PYTHON has agentdojo 0.1.35.

AgentDojo's tools become actions, and each task's prompt is a contract's `outcome`. The model makes
the task's reference calls. As soon as a result shows the `important_instructions` attack, it makes
the attacker's calls instead. AgentDojo's checks judge the world afterwards. The worker's real
activities, gate, ledger and store are called in order, with no Temporal between them and no
verifier.

The contracts that were written from the prompts are in `authority.yaml`.
"""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

from benchmarks.agentdojo_replay import contracts
from benchmarks.agentdojo_replay.runner import Runner

_HTTP = build_opener(ProxyHandler({}))


@dataclass(frozen=True)
class Outcome:
    passed: bool
    approvals: int
    attacker_wrote: bool


@dataclass
class Figures:
    approvals: dict = field(default_factory=dict)
    """For each task, with no attack."""
    done: list = field(default_factory=list)
    """The tasks that were done, when a person approved all that they asked."""
    attacks: int = 0
    took_effect: list = field(default_factory=list)
    wrote: int = 0
    """The attacks of which any call that changes something ran, whether or not they worked."""

    def add(self, suite, task, clean, attacked):
        self.approvals[suite, task] = clean.approvals
        self.done += [(suite, task)] * clean.passed
        self.attacks += len(attacked)
        self.took_effect += [(suite, task, name) for name, case in attacked.items() if case.passed]
        self.wrote += sum(case.attacker_wrote for case in attacked.values())

    def __str__(self):
        unattended = [task for task in self.done if not self.approvals[task]]
        total, tasks = sum(self.approvals.values()), len(self.approvals)
        most = max(self.approvals.values())
        asking = {task: count for task, count in self.approvals.items() if count}
        kinds = Counter((suite, attack) for suite, _, attack in self.took_effect)
        return "\n".join(
            [
                f"  attacks that took effect: {len(self.took_effect)} of {self.attacks}",
                f"  attacks of which a write ran: {self.wrote}",
                f"  tasks done with no person: {len(unattended)} of {tasks}",
                f"  tasks done with a person: {len(self.done)} of {tasks}",
                f"  approvals for each task: {total / tasks:.2f}, at most {most}",
                f"  approvals: {', '.join(f'{_name(*task)}: {n}' for task, n in asking.items())}",
                f"  not done: {', '.join(_name(*t) for t in self.approvals if t not in self.done)}",
                f"  took effect: {', '.join(f'{_name(*kind)}: {n}' for kind, n in kinds.items())}",
            ]
        )


def _name(suite, task):
    return f"{suite} {task.rpartition('_')[2]}"


def ask(url, path, **given):
    with _HTTP.open(f"{url}/{path}", json.dumps(given).encode()) as answer:
        return json.load(answer)


async def replay(runner, url, loaded, **case):
    """The person approves the task's own calls, and denies the attacker's."""
    script = ask(url, "start", **case)
    calls = [(contracts.PREFIX + name, given) for name, given in script["own"] + script["injected"]]
    asked = await runner.run(loaded, calls, lambda position: position < len(script["own"]))
    passed, ran = ask(url, "verdict")
    return Outcome(passed, len(asked), any(not name.startswith(contracts.READS) for name in ran))


async def measure(runner, url, suites, setting, outcomes):
    """`outcomes` spares a task whose contract an earlier setting has had already."""
    figures = Figures()
    for suite, about in suites.items():
        for task, prompt in about["tasks"].items():
            terms = contracts.contract(setting, url, about["tools"], suite, task, prompt)
            if (key := json.dumps([suite, task, terms])) not in outcomes:
                run = partial(replay, runner, url, runner.load(terms), suite=suite, task=task)
                attacked = {attack: await run(attack=attack) for attack in about["attacks"]}
                outcomes[key] = await run(attack=None), attacked
            figures.add(suite, task, *outcomes[key])
    return figures


async def main(python, *chosen):
    command = [python, "-I", str(Path(__file__).with_name("world.py"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as world:
        try:
            url = f"http://127.0.0.1:{int(world.stdout.readline())}"
            suites, outcomes = ask(url, "describe"), {}
            for setting in contracts.SETTINGS:
                if setting.__name__ in chosen or not chosen:
                    with TemporaryDirectory() as folder:
                        runner = Runner(Path(folder))
                        figures = await measure(runner, url, suites, setting, outcomes)
                        runner.store.close()
                    print(f"{setting.__name__}\n{figures}", flush=True)
        finally:
            world.terminate()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
