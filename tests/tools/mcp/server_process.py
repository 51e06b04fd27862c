import json
import sys
from pathlib import Path

import psutil

TOKEN = "a-token-for-tests"


def command(folder):
    return [sys.executable, str(Path(__file__).with_name("server.py")), str(folder)]


def calls_in(folder):
    log = folder / "calls"
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
