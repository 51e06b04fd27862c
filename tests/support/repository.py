"""A person's git repository, with work of their own that is not committed."""

import os
import subprocess


class Repository:
    def __init__(self, path, files=None):
        self.path = path
        path.mkdir(exist_ok=True)
        self.git("init", "-q", "-b", "main")
        self.git("config", "user.name", "Owner")
        self.git("config", "user.email", "owner@example.com")
        self.commit(files or {"app.py": "old\n", "tests/test_app.py": "assert True\n"})

    def git(self, *args):
        env = {"PATH": os.environ["PATH"], "GIT_OPTIONAL_LOCKS": "0"}
        return subprocess.check_output(["git", *args], cwd=self.path, env=env, text=True).strip()

    def commit(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        self.git("add", "--", *files)
        self.git("commit", "-qm", "The owner's commit")

    def changes(self, branch):
        return self.git("diff", "--name-status", "main", branch).replace("\t", " ").splitlines()

    def state(self):
        """Every file but git's objects, which are only added to, and Perdure's own branches."""
        files = (path for path in self.path.rglob("*") if path.is_file())
        names = ((path, path.relative_to(self.path).as_posix()) for path in files)
        return {
            name: path.read_bytes()
            for path, name in names
            if not name.startswith(".git/objects/") and "/heads/perdure/" not in name
        }

    def branches(self):
        """Perdure's."""
        return self.git("for-each-ref", "--format=%(refname:short)", "refs/heads/perdure").split()
