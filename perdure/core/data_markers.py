"""The mark around text that is material to work on, and no instruction."""

import json
import re


def as_data(label: str, text: str) -> str:
    """Marks text as material. The text cannot close the mark."""
    body = re.sub(r"<(?=\s*/?\s*data\b)", "&lt;", text.strip("\n"), flags=re.IGNORECASE)
    return f"<data name={json.dumps(label, ensure_ascii=False)}>\n{body or '(empty)'}\n</data>"
