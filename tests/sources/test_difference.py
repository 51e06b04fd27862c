import pytest

from perdure.sources.difference import LONGEST, difference

SENTENCES = [f"Sentence number {n} says little." for n in range(200)]


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("open", "closed", ["- open", "+ closed"]),
        (0, False, ["- 0", "+ false"]),
        ("a\nb\nc\nd\ne", "a\nb\nX\nd\ne", ["  b", "- c", "+ X", "  d"]),
        ({"a": {"b": 1, "c": 2}}, {"a": {"c": 2, "b": 3}}, ["- a.b: 1", "+ a.b: 3"]),
        ({"a": None}, {"b": 1}, ["+ b: 1", "- a: null"]),
        ([1, 2, 3], [0, 1, 2, 3], ["+ [0]: 0"]),
        ([1, 2], [2, 1], ["Only order or layout has changed."]),
        (
            [{"id": 7, "state": "open"}],
            [{"id": 8}, {"id": 7, "state": "done"}],
            ['+ [id=8]: {"id": 8}', '- [id=7].state: "open"', '+ [id=7].state: "done"'],
        ),
    ],
)
def test_only_what_differs_is_shown(old, new, lines):
    assert difference(old, new).splitlines() == lines


@pytest.mark.parametrize("wrap", [str, lambda text: {"body": text}])
def test_a_change_deep_in_a_long_line_is_not_cut_off(wrap):
    old = " ".join(SENTENCES)
    found = difference(wrap(old), wrap(old.replace("150 says little", "150 says much")))
    assert "+ Sentence number 150 says much." in found and len(found) < 200


@pytest.mark.parametrize("wrap", ["\n".join, list])
def test_a_huge_difference_is_bounded(wrap):
    old, new = (wrap([f"{word} {n}" for n in range(20_000)]) for word in ("old", "new"))
    found = difference(old, new)
    assert len(found) < LONGEST + 100 and "new 0" in found and "left out" in found
