"""Runs each `perdure` command in a fork of a process that has done the imports already.

`client.py` is what the user starts, `main.py` the process that the supervisor keeps, and `fork.py`
the command. Whenever the server cannot run a command as the client would, it declines, and
the client runs the same code itself.

Commands do not run in the worker: each needs its own folder, variables and signals, and the same
code then runs with no service.
"""
