"""What differs between a command that runs in its own process and one in the command server."""

import os
from contextlib import AbstractContextManager, nullcontext


class ShellJob:
    """The process that the shell started for this command. By default it is this one."""

    def parent_pid(self) -> int:
        return os.getppid()

    def is_in_foreground(self, terminal: int) -> bool:
        """Raises OSError if that is not the job's terminal."""
        return os.tcgetpgrp(terminal) == os.getpgrp()

    def reading_terminal(self) -> AbstractContextManager[None]:
        """Wrap each read of the terminal in this. It waits while the job is in the background."""
        return nullcontext()


job = ShellJob()
