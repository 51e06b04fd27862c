import pytest

from perdure.tools.shell import network_use, path_words


@pytest.mark.parametrize(
    "script",
    ["/usr/bin/curl x", "ls | ssh box", "requests.put(url)", "httpx.head(url)", "urlopen(url)"],
)
def test_a_client_is_recognised_in_shell_and_in_python(script):
    assert network_use.fetches(script)


@pytest.mark.parametrize("script", ["pytest test_curl.py", "cat .ssh/config", "pip install rich"])
def test_a_name_that_contains_a_client_is_no_client(script):
    assert not network_use.fetches(script)


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("cat 'my notes.md'", "my notes.md"),
        ("cat app/[id]/page.tsx", "app/[id]/page.tsx"),
        ("cat {a.md,b.md}", "b.md"),
        ("cat cafe\u0301.md", "cafe\u0301.md"),
        ("cat ${HOME}/a.md", "~/a.md"),
    ],
)
def test_a_path_is_found_however_it_is_written(script, path):
    assert path in path_words.candidates(script)
