"""A site on loopback that publishes skills."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.agent.skills.skill_files import skill_md

NEW, OLD = "/.well-known/agent-skills", "/.well-known/skills"
SCHEMA = "https://schemas.agentskills.io/discovery/0.2.0/schema.json"


def tar_of(files):
    """A value is text, or the attributes of a member with no content."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member, data = tarfile.TarInfo(name), b""
            if isinstance(content, dict):
                for key, value in content.items():
                    setattr(member, key, value)
            else:
                member.size = len(data := content.encode())
                member.mode = 0o4777 if content.startswith("#!") else 0o666
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def zip_of(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        page = self.server.pages.get(unquote(self.path), 404)
        body = page if isinstance(page, bytes) else b""
        self.send_response({bytes: 200, str: 302}.get(type(page), page))
        if isinstance(page, str):
            self.send_header("Location", page)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    request_queue_size = 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.pages = {}
        """By path: a body, a status, or where to redirect."""
        self.seen, self._entries = [], {NEW: {}, OLD: {}}

    def publish(self, name, data=None, kind="skill-md", description="Does a thing.", **entry):
        """Returns the digest."""
        data = data or skill_md(name, description)
        data = data if isinstance(data, bytes) else data.encode()
        path = f"{name}/SKILL.md" if kind == "skill-md" else f"{name}.archive"
        self.pages[f"{NEW}/{path}"] = data
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        entry = {"type": kind, "url": path, "digest": digest, "description": description} | entry
        self._list(NEW, name, entry, {"$schema": SCHEMA})
        return digest

    def publish_older(self, name, files):
        self.pages |= {f"{OLD}/{name}/{path}": text.encode() for path, text in files.items()}
        self._list(OLD, name, {"description": "Does a thing.", "files": list(files)}, {})

    def _list(self, folder, name, entry, top):
        self._entries[folder][name] = {"name": name, **entry}
        index = top | {"skills": list(self._entries[folder].values())}
        self.pages[f"{folder}/index.json"] = json.dumps(index).encode()


@contextmanager
def serving():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
