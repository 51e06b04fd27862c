"""Runs each `perdure` command in a fork of a process that has done the imports already.

`client.py` is what the user starts, `main.py` the process that the supervisor keeps, and `fork.py`
the command. Whenever the server cannot run a command as the client would, it declines, and
the client runs the same code itself.
"""
