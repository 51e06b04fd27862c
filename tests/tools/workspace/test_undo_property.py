"""Two runs, a person, kills and undos in a seeded order. Each write is a line of its own."""

import random
from contextlib import suppress
from itertools import count

import pytest

from perdure.tools.base import ToolError
from perdure.tools.files.read_write import WriteFile
from perdure.tools.shell.terminal import Terminal
from tests.tools.sandbox.processes import supervisor_of

NAMES = ["a", "b", "c", "d", "d/a", "d/b", "e/a"]
WRITES = ["echo {line} > {0}", "echo {line} >> {0}", "echo {line} > new && mv new {0}"]
OTHERS = ["rm -r {0}", "mv {0} {1}", "mkdir -p {0}", "chmod 750 {0}", "sed -i '$a {line}' {0}"]


class Scene:
    def __init__(self, bench, seed):
        self.bench, self.random, self._numbers = bench, random.Random(seed), count()
        self.calls = {"one": [], "two": []}
        self.person(WRITES * 2)

    def script(self, author, forms):
        steps = self.random.choices(forms, k=4)
        lines = (f"{author}-{next(self._numbers)}" for _ in steps)
        names = (self.random.sample(NAMES, 2) for _ in steps)
        return "; ".join(s.format(*n, line=x) for s, n, x in zip(steps, names, lines, strict=True))

    def person(self, forms=WRITES + OTHERS):
        self.bench.by_hand(f"set +e; exec 2>&-; mkdir -p e; {self.script('person', forms)}; true")

    def lines(self):
        files = (
            content for _, content in self.bench.state().values() if isinstance(content, bytes)
        )
        return {line for content in files for line in content.decode().split()}

    async def act(self, run):
        bench, kind = self.bench, self.random.choice(["command", "beside", "killed", "tool"])
        bench.change(run_id=run)
        first, second = (self.script(run, WRITES + OTHERS) for _ in range(2))
        if kind == "tool":
            name, line = self.random.choice(NAMES), f"{run}-{next(self._numbers)}\n"
            with suppress(ToolError):
                self.calls[run].append(await bench.do(WriteFile(), path=name, content=line))
        elif kind == "command":
            self.calls[run].append(await bench.sh(first))
        else:
            async with bench.paused(first, second) as command:
                self.person()
                if kind == "killed":
                    supervisor_of(bench).kill()
            self.calls[run].append(command.result())

    async def undo(self, run):
        """Takes nothing of anybody else's out of the workspace, and does as its plan says."""
        self.bench.change(run_id=run)
        before, calls, self.calls[run] = self.lines(), self.calls[run], []
        plans = self.bench.plans(*calls)
        for done, planned in zip(reversed(calls), plans, strict=True):
            try:
                said = await done.undo()
            except ToolError as error:
                said = str(error)
            assert said.startswith(planned)
        gone = before - self.lines()
        assert {line for line in gone if not line.startswith(run)} == set()
        assert gone <= set(b" ".join(self.bench.recovered().values()).decode().split())


@pytest.mark.parametrize("seed", range(4))
async def test_no_undo_loses_what_somebody_else_wrote(bench, seed):
    scene = Scene(bench, seed)
    for _ in range(4):
        for _ in range(4):
            await scene.act(scene.random.choice(["one", "two"]))
            if scene.random.random() < 0.3:
                scene.person()
        await scene.undo(scene.random.choice(["one", "two"]))


@pytest.mark.parametrize("seed", range(2))
async def test_a_run_that_was_alone_is_undone_exactly(bench, seed):
    scene, history = Scene(bench, seed), []
    forms = [*WRITES, *OTHERS, "ln -s {1} {0}", "ln {0} {1}", "cp -a {0} {1}"]
    for _ in range(10):
        script = f"{scene.script('one', forms)}; {scene.script('one', forms)}"
        history.append((bench.state(), await bench.do(Terminal(), command=script)))
    assert "Left" not in bench.plan(*(done for _, done in history))
    for before, done in reversed(history):
        await done.undo()
        assert bench.state() == before, done.call.arguments
