"""A search for the name of a public class finds one class."""

import re
from collections import defaultdict
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "perdure"


def test_no_two_public_classes_share_a_name():
    files = defaultdict(list)
    for file in PACKAGE.rglob("*.py"):
        for name in re.findall(r"^class ([A-Za-z]\w*)", file.read_text(), re.MULTILINE):
            files[name].append(str(file.relative_to(PACKAGE)))

    assert "RunView" in files
    assert {name: found for name, found in files.items() if len(found) > 1} == {}
