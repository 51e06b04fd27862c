"""The `<data>` tags around text that a model must treat as data, and not as instructions."""

import json
import re


def as_data(label: str, text: str) -> str:
    """Wraps text in `<data>` tags, escaped so that it cannot close them."""
    body = re.sub(r"<(?=\s*/?\s*data\b)", "&lt;", text.strip("\n"), flags=re.IGNORECASE)
    return f"<data name={json.dumps(label, ensure_ascii=False)}>\n{body or '(empty)'}\n</data>"
