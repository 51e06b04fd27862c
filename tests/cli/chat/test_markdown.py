import re
from io import StringIO

from rich.console import Console

from perdure.cli.chat.markdown import SafeMarkdown, tail


def drawn(text, width=40):
    Console(file=(file := StringIO()), width=width, force_terminal=True).print(SafeMarkdown(text))
    return re.sub(r"\x1b\[[\d;]*m", "", file.getvalue())


def test_a_models_text_holds_no_escape_code():
    text = drawn("\x1b[2J &#x202e; &#12; [a](http://a.test/\x1b]0;x)\n```\n\x1b[H\x9b\n```")
    assert text.replace("\n", "").isprintable()


def test_nothing_is_dropped_or_cut_short():
    assert drawn("List<T>\n<div>\n[red]x[/red]") == "List<T>\n<div>\n[red]x[/red]\n"
    assert drawn(f"| a | b |\n|-|-|\n| {'x' * 70} | 1 |").count("x") == 70
    assert drawn(f"```python\n{'x' * 70}\n```").count("x") == 70


def test_the_tail_of_a_draft_stays_inside_its_code_block():
    assert tail("Text\n```sh\n# one\n# two\n# three", 2) == "```sh\n# two\n# three"
