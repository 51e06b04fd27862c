"""Runs each `perdure` command in a fork of a process that has done the imports already.

`client.py` is what the user starts, `main.py` the process that the supervisor keeps, and `fork.py`
the command. Whenever the server cannot run a command as the client would, it declines, and
the client runs the same code itself.

Commands do not run in the worker: each needs its own folder, variables and signals, and the same
code then runs with no service.

A command runs in its own process if the server does not answer within three seconds, and for `up`,
`down`, `worker`, `serve`, `mcp serve`, `acp`, `restore`, `demo`, `doctor`, `install` and a plugin's
commands. So does one that is started with `&` on a terminal, names `/dev/tty` or `/dev/stdin`, or
has a locale that is not UTF-8.

The server declines, and logs why, if a package has changed since it started (it is then replaced),
if the command comes from another installation or has other values of `PYTHONPATH`,
`LD_LIBRARY_PATH` or the like, or if it has another user, other capabilities or other namespaces, as
in a container.
"""
