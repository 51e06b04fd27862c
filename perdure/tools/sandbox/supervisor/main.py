"""Starts the sandbox under the filter, and serves its system calls until it ends."""

import json
import os
import queue
import select
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from perdure.tools.sandbox.supervisor import kernel, seccomp_filter, syscalls
from perdure.tools.sandbox.supervisor.caller import CallingThread, PassOn
from perdure.tools.sandbox.supervisor.journal import Journal
from perdure.tools.sandbox.supervisor.operations import Operations
from perdure.tools.sandbox.supervisor.rules import Rules
from perdure.tools.sandbox.supervisor.unseen_edits import UnseenEdits

_TICK_MS = 50
_CLOSING_SECONDS = 1
"""How long the processes of a sandbox that has ended may take to die, and so close their files."""


class Sandbox(threading.Thread):
    """The thread that installs the seccomp filter, starts the sandbox and waits for it.

    A filter applies only to the thread that installs it, and to its children.
    """

    def __init__(self, argv: list[str]) -> None:
        super().__init__(daemon=True)
        self._argv = argv
        self._begun: queue.SimpleQueue[kernel.SeccompListener | OSError] = queue.SimpleQueue()
        self._pid = self.exit_code = 0
        self.ended = os.eventfd(0)

    def begin(self) -> kernel.SeccompListener:
        self.start()
        if isinstance(begun := self._begun.get(), OSError):
            raise begun
        return begun

    def run(self) -> None:
        try:
            listener = kernel.SeccompListener(
                seccomp_filter.numbers()["seccomp"], seccomp_filter.program()
            )
            ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
            self._pid = os.posix_spawn(
                self._argv[0], self._argv, os.environ, setsigdef=ignored_by_python
            )
        except OSError as error:
            self._begun.put(error)
            return
        self._begun.put(listener)
        self.exit_code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self._pid = 0
        os.eventfd_write(self.ended, 1)

    def stop(self) -> None:
        if pid := self._pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)


class CommandSupervisor:
    def __init__(
        self, listener: kernel.SeccompListener, journal: Journal, rules: Rules, unseen: UnseenEdits
    ) -> None:
        self._listener, self._journal = listener, journal
        self._operations = Operations(journal, rules, unseen)
        self._writers = self._operations.writers
        self._names = {number: name for name, number in seccomp_filter.numbers().items()}
        self._roots = {root: os.open(root, os.O_PATH | os.O_DIRECTORY) for root in rules.roots}

    def serve(self, until: int) -> None:
        """Answers system calls until the descriptor `until` becomes readable."""
        events, next_tick = select.poll(), 0.0
        for fd in (self._listener.fd, until):
            events.register(fd, select.POLLIN)
        while True:
            if self._writers.inotify:
                events.register(self._writers.inotify.fd, select.POLLIN)
            ready = dict(events.poll(_TICK_MS if self._journal.open_files else None))
            self._writers.catch_up()
            if ready.get(self._listener.fd, 0) & select.POLLIN:
                with suppress(FileNotFoundError):  # The caller was killed or interrupted.
                    self._answer(self._listener.receive())
            if until in ready:
                return
            if self._journal.open_files and time.monotonic() > next_tick:
                next_tick = time.monotonic() + _TICK_MS / 1000
                self._journal.touch_log()
                self._operations.check_open_files()

    def finish(self) -> None:
        deadline = time.monotonic() + _CLOSING_SECONDS
        self._writers.catch_up()
        while self._journal.open_files and time.monotonic() < deadline:
            time.sleep(0.005)
            self._writers.catch_up()
        self._writers.finish()
        for inode in self._journal.written_files():
            self._operations.check_content(inode)
        with suppress(OSError):
            self._journal.sync()

    def _answer(self, call: kernel.SyscallNotification) -> None:
        listener, name = self._listener, self._names[call.number]
        with closing(CallingThread(call.thread, self._roots)) as caller:
            try:
                operation = syscalls.decode(name, call.arguments, caller, self._operations)
            except (OSError, PassOn):
                return listener.pass_on(call.id)
            listener.require_waiting(call.id)
            try:
                opened = operation()
            except PassOn:
                return listener.pass_on(call.id)
            except OSError as error:
                return listener.answer(call.id, error.errno or 1)
        if opened is None:
            return listener.answer(call.id)
        try:
            return listener.answer_with_file(call.id, *opened)
        except OSError as error:  # The caller has too many files open.
            return listener.answer(call.id, error.errno or 1)
        finally:
            os.close(opened.fd)


def main(argv: list[str]) -> None:
    """Runs the supervisor. `argv` is the settings as JSON, then the sandbox's command line."""
    settings, sandbox = json.loads(argv[0]), Sandbox(argv[1:])
    journal = Journal(Path(settings["journal"]), settings["roots"][0], settings["capacity"])
    rules = Rules(journal, settings["roots"], **settings["rules"])
    try:
        listener = sandbox.begin()
    except OSError as error:
        sys.exit(f"the kernel refused the seccomp filter or the sandbox: {error.strerror}")
    signal.signal(signal.SIGTERM, lambda *_: sandbox.stop())
    kernel.drop_capabilities()
    unseen = UnseenEdits(journal, has_model=settings["has_model"])
    supervisor = CommandSupervisor(listener, journal, rules, unseen)
    supervisor.serve(until=sandbox.ended)
    supervisor.finish()
    if sandbox.exit_code < 0:
        with suppress(OSError):
            signal.signal(-sandbox.exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -sandbox.exit_code)
    os._exit(sandbox.exit_code)
