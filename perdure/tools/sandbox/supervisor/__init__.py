"""The process that makes a sandboxed command's changes to the workspace, and records them.

The sandbox mounts the workspace read-only. A seccomp filter hands each system call that would
change a file to this process, which checks it, saves what it displaces, and carries it out. A call
that is not understood goes on to the kernel, which refuses it. So no change goes unrecorded, and no
change that somebody else makes meanwhile is taken for the command's.

Each command has its own, which is a fork. To keep that quick, it imports little beyond the standard
library.

The process that it is forked from starts with a worker's first command, and ends with the worker. A
copy-on-write layer would know the author too, but cannot rename a folder, and hides a long
command's work until it ends.
"""
