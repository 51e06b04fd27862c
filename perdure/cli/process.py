"""What differs between a command that runs in its own process and one in the command server."""

import os
import signal
from contextlib import AbstractContextManager, nullcontext


class UserProcess:
    """The process that the shell started for this command. By default it is this one."""

    def parent_pid(self) -> int:
        return os.getppid()

    def is_in_foreground(self, terminal: int) -> bool:
        """Raises OSError if that is not its terminal."""
        return os.tcgetpgrp(terminal) == os.getpgrp()

    def reading_terminal(self) -> AbstractContextManager[None]:
        """Wrap each read of the terminal in this. It waits until the job is in the foreground."""
        return nullcontext()

    def suspend(self) -> None:
        """Does what Ctrl-Z does on a terminal that is not in raw mode. Returns after `fg`."""
        os.kill(0, signal.SIGTSTP)


started = UserProcess()
