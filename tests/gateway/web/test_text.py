import pytest
from lxml import html

from perdure.gateway.web.text import diff_lines, exact, excerpt, markdown


def parsed(markup):
    return html.fragment_fromstring(str(markup), create_parent="div")


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <img src=x onerror=alert(1)>",
        "![chart](https://elsewhere.test/x.png) ![](data:image/png;base64,AAAA)",
        "![chart][1]\n\n[1]: https://elsewhere.test/x.png",
        "[a](javascript:alert(1)) [b](JaVa&#x53;cript:x) <data:text/html,x>",
        "[a](/sign-out) [b](//elsewhere.test) [c](file:///etc/passwd)",
    ],
)
def test_markdown_neither_runs_nor_loads_anything(text):
    assert {each.tag for each in parsed(markdown(text)).iter()} == {"div", "p"}


def test_markdown_keeps_its_links_tables_and_headings():
    page = parsed(markdown("## Top\n### Below\n[a](https://a.test)\n\n|n|\n|-:|\n|1|"))

    assert [each.text for each in page.xpath("h3|h4")] == ["Top", "Below"]
    assert page.xpath("//a/@href") == ["https://a.test"]
    assert (page.xpath("//td/@class"), page.xpath("//@style")) == (["right"], [])


def test_a_bare_address_is_a_link_and_a_files_name_is_not():
    text = "See https://a.test/_x_?q=1, (https://xn--e1a.test) a.md `https://c.test` ftp://d.test"
    links = parsed(markdown(text)).xpath("//a")

    assert [each.text for each in links] == ["https://a.test/_x_?q=1", "https://xn--e1a.test"]
    assert all(each.get("href") == each.text for each in links)


def test_a_direction_override_is_spelt_out_even_as_an_entity():
    assert markdown("a\u202eb &#x202e;c \ud800") == "<p>a\\u202eb \\u202ec \\ud800</p>\n"


def test_what_is_approved_hides_no_character():
    page = parsed(exact("<b>rm\r\x1b\u202e\u200b\u2028\ufe01\U000e0041\tné\n"))

    assert [each.text for each in page] == [
        *(r"\r", r"\x1b", r"\u202e", r"\u200b", r"\u2028", r"\ufe01", r"\U000e0041")
    ]
    assert (page.text, page[-1].tail) == ("<b>rm", "\tné\n")


def test_a_removed_line_cannot_pose_as_a_diffs_heading():
    kinds = [kind for kind, _ in diff_lines("--- a\n+++ a\n@@ -1 +1 @@\n--- b\n+c\x0c-d\n e\n")]
    assert kinds == ["header", "header", "header", "removed", "added", "same"]


def test_an_excerpt_is_one_plain_line():
    assert excerpt("# Title\n\n**Two** [issues](https://a.test),\nno more") == (
        "Title · Two issues, no more"
    )
