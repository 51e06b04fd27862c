import pytest
from rich.console import Console

from perdure.cli.render import output

ROW = ("weekday-morning-brief", "cron 0 9 * * 1-5 Europe/Berlin", "2030-01-02 09:00:00 CET")


def printed(width, monkeypatch, capsys):
    monkeypatch.setattr(output, "out", Console(width=width))
    output.print_table(("CONTRACT", "TRIGGER", "NEXT"), [ROW], empty="")
    return capsys.readouterr().out.split()[3:]


@pytest.mark.parametrize("width", [48, 60, 200])
def test_a_table_splits_no_word_while_the_words_fit(width, monkeypatch, capsys):
    assert sorted(printed(width, monkeypatch, capsys)) == sorted(" ".join(ROW).split())


def test_a_table_loses_nothing_where_they_do_not(monkeypatch, capsys):
    assert sorted("".join(printed(40, monkeypatch, capsys))) == sorted(
        "".join(ROW).replace(" ", "")
    )
