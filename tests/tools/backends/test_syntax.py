import pytest

from perdure.tools.files.read_write import Patch, WriteFile
from perdure.tools.files.syntax import LARGEST, note


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("a.py", "x = 1\ndef f(:\n", ": line 2, column 7"),
        ("a.json", '{"url": "http://x",\n}', "JSON: line 2, column 1"),
        ("a.YML", "a: ${{ x }}\nb: c: d\n", "YAML: line 2, column 5"),
        ("a.toml", "a = 1\nb = \n", "TOML: line 2, column 5"),
        ("a.toml", "a = [1,", "TOML: line 1, column 8"),
    ],
)
async def test_the_model_hears_where_and_the_write_stands(bench, name, content, told):
    done = await bench.do(WriteFile(), path=name, content=content)

    assert told in done.text and not done.result.is_error
    assert (bench.root / name).read_text() == content


QUIET = {
    "escape.py": "x = '\\d'",
    "empty.json": "",
    "marked.json": "\ufeff{}",
    "comments.json": '{\n// why\n"a": 1}',
    "lines.json": "{}\n{}\n",
    "template.json": '{"a": {{ a }}}',
    "tsconfig.json": '{"a": 1,}',
    "deep.json": "[" * 100_000,
    "large.json": "x" * (LARGEST + 1),
    "tags.yaml": "a: !Ref b\n---\nc: 1\n",
    "helm.yaml": "{{- if .x }}\na: 1\n{{- end }}\n",
    "template.toml": "a = {{ a }}",
    "json": "{",
}


@pytest.mark.parametrize("name", QUIET)
def test_there_is_no_noise(name):
    assert note(name, None, QUIET[name].encode()) == ""


async def test_an_error_that_was_there_is_not_told_but_a_new_one_is(bench):
    bench.put("a.py", "x = 1\nprint 'old'\n")
    moved = await bench.do(Patch(), path="a.py", old_string="x = 1", new_string="x = 1\ny = 2")
    broken = await bench.do(Patch(), path="a.py", old_string="y = 2", new_string="y = = 2")

    assert "not valid" not in moved.text and "line 2, column 5" in broken.text
