"""Real nginx, with TLS and otherwise its defaults, once `scripts/install-nginx` has run."""

import socket
import subprocess
from contextlib import contextmanager

import trustme

from perdure.config.settings import Settings
from perdure.service import conda
from tests.support.ports import reserved_port
from tests.support.waiting import wait_for

PACKAGE = "nginx==1.31.1"

_CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
user root root;  # Only root reads this, and Debian lacks the default group.
http {{
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {folder}/site.pem; ssl_certificate_key {folder}/site.pem;
        location /perdure/ {{ proxy_pass {target}/; }}
    }}
}}
"""


def folder():
    return conda.cache_folder(Settings())


@contextmanager
def https_proxy(target, scratch):
    """Yields the address, with a path, at which it offers `target`."""
    program, port = conda.prefix_of(PACKAGE, folder()) / "sbin/nginx", reserved_port()
    assert program.exists(), "Run scripts/install-nginx first."
    certificate = trustme.CA().issue_cert("localhost")
    certificate.private_key_and_cert_chain_pem.write_to_path(scratch / "site.pem")
    (scratch / "nginx.conf").write_text(_CONFIG.format(port=port, folder=scratch, target=target))

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", scratch, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_for(listens)
            yield f"https://localhost:{port}/perdure"
        finally:
            process.kill()
