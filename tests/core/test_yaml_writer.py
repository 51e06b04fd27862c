import random
from pathlib import Path

from perdure.core.document import parse_document
from perdure.core.yaml_writer import dump_yaml, yaml_comment

PIECES = [
    *"{}[]'\"\\#:-|>*&?,!%@`=~\n\n\n\t \r$a“”\u2018\u2019é😀\x7f\x85\xa0\ufeff\u2028",
    *("{run}", "null", "True", "1.10", "1e5", "007", "6:30", ": ", " #", "<<", "---", "..."),
]


def test_any_text_is_read_back_as_a_key_a_value_and_an_item():
    chance = random.Random(9)
    for _ in range(300):
        text = "".join(chance.choices(PIECES, k=chance.randint(1, 6)))
        data = {"key": text, "list": [text, {text: text}]}

        document = parse_document(yaml_comment(text) + dump_yaml(data), Path())

        assert document.data() == data
        assert document.tree.problems == document.tree.warnings == []


def test_several_lines_are_a_block():
    assert dump_yaml({"text": "One.\n\nTwo."}) == "text: |-\n  One.\n\n  Two.\n"
