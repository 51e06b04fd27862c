"""What all pages share, in real Chromium."""

import pytest


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("main.innerHTML += '<button></button>'", "button-name"),
        ("main.style.minWidth = '500px'", "scrolls sideways"),
        ("main.innerHTML += '<p style=\"color: red\">Red</p>'", "Content Security Policy"),
    ],
)
def test_the_check_of_a_page_finds_a_fault(me, fault, finding):
    me.page.evaluate(fault)
    with pytest.raises(AssertionError, match=finding):
        me.check()
    me.complaints.clear()


def test_the_menu_names_who_is_signed_in(me, sam):
    me.press("button", "Menu")
    me.check("menu")
    assert sam.name not in me.page.content()
    me.press("button", "Sign out")
    me.see("You are signed out")
    sam.go("inbox")
    sam.see("Nothing waits for you")
