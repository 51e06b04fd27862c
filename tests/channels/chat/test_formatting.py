import html
import json
import random
import re
from html.parser import HTMLParser

import pytest
import regex

from perdure.channels import Undelivered
from perdure.channels.chat import decisions, quoting
from perdure.channels.chat.base import Capabilities
from perdure.channels.chat.decisions import ChatDecision, DecisionKind
from perdure.channels.chat.dialects import Html
from perdure.channels.chat.formatting import MOST_MESSAGES, compose, messages, preview
from perdure.channels.chat.spans import parse
from perdure.core.errors import UsageError
from perdure.integrations.discord.markup import DiscordMarkdown
from perdure.integrations.slack.markup import SlackMarkup
from perdure.integrations.telegram.markup import TelegramHtml

GAP = "\u200b"
TELEGRAM, SLACK, DISCORD, HTML = TelegramHtml(), SlackMarkup(), DiscordMarkdown(), Html()
LIMITS = {TELEGRAM: 4096, SLACK: 3000, DISCORD: 2000, HTML: 30000}
FAMILY = "👨\u200d👩\u200d👧\u200d👦"
ALPHABETS = [
    [*"abcdefg"],
    [*"жщюяф"],
    [*"日本語文字𠮷"],
    [*"مرحبشق"],
    ["कि", "न्दी", "षि"],
    ["e\u0301", "น้ำ", "\u1112\u1161\u11ab"],
    [FAMILY, "🇩🇪", "👍🏽", "🎉"],
]
NOISE = [*"*_~`[]()<>&|\\#!-=@\"'", "**", "```", "~~", "\n", "\n\n", "\t", "\r\n", "<!--", "\x1b"]
OURS = set("".join(letter for alphabet in ALPHABETS for letter in alphabet))

each_dialect = pytest.mark.parametrize("dialect", LIMITS, ids=lambda each: type(each).__name__)


def parts(markdown, dialect=TELEGRAM, longest=None):
    return list(messages(parse(markdown), Capabilities(dialect, longest or LIMITS[dialect], 10**6)))


def markup(markdown, dialect=TELEGRAM):
    [message] = parts(markdown, dialect)
    return message.markup


def units(message, dialect):
    forms = message.plain, message.markup
    if dialect is HTML:
        return len(json.dumps(forms).encode()) - 4
    encoding, width = ("utf-32-le", 4) if dialect is SLACK else ("utf-16-le", 2)
    return max(len(form.encode(encoding)) // width for form in forms)


class Reader(HTMLParser):
    """Refuses what Telegram would: a tag that it does not know, or that is not closed in order."""

    def __init__(self, text):
        super().__init__()
        self.open, self.text = [], ""
        assert not re.search(r"&(?!amp;|lt;|gt;|quot;|#x27;)", text)
        self.feed(text.replace("<br>", "\n"))
        self.close()
        assert self.open == []

    def handle_starttag(self, tag, attrs):
        assert tag in ("b", "i", "del", "a", "code", "pre", "blockquote")
        assert tag not in self.open
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


def document(rng):
    def words(most=12):
        letters = rng.choice(ALPHABETS)
        length = rng.choice([4, 4, 8, 60])
        return rng.choice([" ", " ", ""]).join(
            "".join(rng.choices(letters, k=rng.randint(1, length)))
            for _ in range(rng.randint(1, most))
        )

    def line():
        forms = ["{}", "**{}**", "*{}*", "~~{}~~", "`{}`", "[{}](HTTPS://X.IO/1)", "<{}>", "&{};"]
        forms += ["![{}](HTTPS://X.IO/2)", "**_{}_ 1**", "[{}](TG://1)", '[1](HTTP://X.IO "{}")']
        pieces = [rng.choice(forms).format(words(4)) for _ in range(rng.randint(1, 4))]
        return " ".join(pieces + rng.choices(NOISE, k=rng.choice([0, 0, 3])))

    def block(depth=0):
        def nested(first, rest):
            return first + block(depth + 1).replace("\n", f"\n{rest}")

        makers = [
            line,
            lambda: f"## {line()}",
            lambda: "```\n" + "\n".join(words(3) for _ in range(rng.randint(1, 9))) + "\n```",
            lambda: f"|1|2|\n|-|-|\n|{words(2)}|{words(2)}|{rng.choice(['', words(1)])}",
            lambda: f"[1]: HTTPS://X.IO '{words(2)}'",
            lambda: nested("> ", "> "),
            lambda: nested("- ", "  ") + "\n" + nested("- ", "  "),
            lambda: nested("7. ", "   "),
        ]
        return rng.choice(makers[: 5 if depth > 2 else None])()

    return "\n\n".join(block() for _ in range(rng.randint(1, 6)))


def letters_in(*texts):
    """Each text is read by itself, so a cut inside a grapheme shows."""
    kept = ("".join(char for char in text if char in OURS) for text in texts)
    return [grapheme for text in kept for grapheme in regex.findall(r"\X", text)]


@each_dialect
def test_any_markdown_in_any_script_splits_within_the_limit_with_no_text_lost(dialect):
    rng = random.Random(f"split {dialect}")
    for _ in range(60):
        source = document(rng)
        longest = rng.randint(90, 400) * (5 if dialect is HTML else 1)
        sent = parts(source, dialect, longest)

        assert all(units(message, dialect) <= longest for message in sent), source
        assert all(message.plain.strip() for message in sent), source
        seen = [message.markup for message in sent]
        if dialect in (TELEGRAM, HTML):
            seen = [Reader(text).text for text in seen]
        else:
            assert all(text.count("```") % 2 == 0 for text in seen), source
        if dialect is SLACK:
            seen = list(map(html.unescape, seen))
        assert letters_in(*seen) == letters_in(source), source
        assert letters_in(*(message.plain for message in sent)) == letters_in(source), source


@each_dialect
@pytest.mark.parametrize("sign", [".", "!", "<", "&", "|", "😀", FAMILY, "🇩🇪"])
def test_4096_marks_or_emoji_are_split_in_the_services_own_units(dialect, sign):
    count = 4096 // len(sign)
    sent = parts(sign * count, dialect)
    assert all(units(message, dialect) <= LIMITS[dialect] for message in sent)
    assert sum(message.plain.count(sign) for message in sent) == count
    assert all(message.plain.replace(sign, "") == "" for message in sent)


def test_a_letter_with_more_marks_than_a_message_holds_is_still_sent():
    source = "e" + "\u0301" * 250
    assert "".join(message.plain for message in parts(source, longest=100)) == source


@pytest.mark.parametrize(
    "source", ["> " * 200 + "deep", "- " * 200 + "deep", "*a " * 90 + "deep" + " b*" * 90]
)
def test_what_is_nested_too_deeply_is_sent_as_it_was_written(source):
    assert parts(source)[0].plain == source


def test_a_code_block_that_fits_in_a_message_is_not_cut():
    code = "\n".join(f"print({n})" for n in range(100))
    first, second = parts(f"{'word ' * 300}\n\n```py\n{code}\n```\n\nEnd.", DISCORD)
    assert "print" not in first.markup
    assert second.markup == f"```py\n{code}\n```\n\nEnd."


def test_a_longer_code_block_is_cut_between_lines_and_fenced_again():
    lines = [f"    print({n})" for n in range(300)]
    sent = parts("```py\n" + "\n".join(lines) + "\n```", DISCORD)
    inside = [re.fullmatch(r"```py\n(.*)\n```", message.markup, re.S)[1] for message in sent]
    assert len(sent) > 1
    assert "\n".join(inside).split("\n") == lines


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        (TELEGRAM, '<b>a</b> <i>b</i> <code>c&lt;</code> <a href="https://x.io">d</a>'),
        (HTML, '<b>a</b> <i>b</i> <code>c&lt;</code> <a href="https://x.io">d</a>'),
        (SLACK, "*a* _b_ `c&lt;` <https://x.io|d>"),
        (DISCORD, "**a** *b* `c<` [d](<https://x.io>)"),
    ],
)
def test_each_service_gets_its_own_markup(dialect, expected):
    assert markup("**a** _b_ `c<` [d](https://x.io)", dialect) == expected


def test_html_and_entities_stay_text():
    source = '<b onclick="x">a</b> &lt; &#64;everyone <!-- hidden -->'
    assert Reader(markup(source)).text == source


@each_dialect
def test_only_safe_links_are_links_and_no_image_is_fetched(dialect):
    unsafe = "[a](tg://user?id=1) [b](javascript:x) [c](https://matrix.to/#/@u:x.io) <file:///x>"
    link = {SLACK: "<", DISCORD: r"(?<!\\)\]\("}.get(dialect, "<a ")
    assert re.search(link, markup("[a](https://x.io)", dialect))
    assert not re.search(link, markup(unsafe, dialect))
    assert markup("![chart](https://x.io/a.png)", dialect) == markup(
        "[chart](https://x.io/a.png)", dialect
    )


@each_dialect
@pytest.mark.parametrize(
    "source",
    [
        "@everyone @here @room @channel <!channel> <@U0123> <@&42> @ada @ada:x.io",
        "x@everyone @**everyone** \\@here [@room](https://x.io) `@everyone`",
        "```\n@everyone <!here> <@U0123>\n```",
    ],
)
def test_a_models_text_mentions_nobody(dialect, source):
    [message] = parts(source, dialect)
    for text in (message.plain, html.unescape(re.sub(r"</?b>|\*", "", message.markup))):
        assert not re.search(r"@[\w&]|<!\w", text)


def test_addresses_and_code_can_still_be_copied():
    assert GAP not in markup("ada@x.io https://x.io/@ada\n\n```\n@property\n```")


def test_a_narrow_table_is_aligned_and_a_wide_one_becomes_lists():
    table = "|city|n|\n|-|-|\n|東京|1|\n|{}|2|"
    assert parts(table.format("Oslo"))[0].plain == "city  n\n----  -\n東京  1\nOslo  2"
    wide = markup(table.format("x" * 60))
    assert wide == f"<b>city</b>: 東京\n<b>n</b>: 1\n\n<b>city</b>: {'x' * 60}\n<b>n</b>: 2"


def test_a_long_report_is_its_start_with_the_buttons_and_then_a_file():
    abilities = Capabilities(DISCORD, 2000, 20_000, buttons=True)
    paragraphs = ["word " * 380] * MOST_MESSAGES
    assert len(compose("\n\n".join(paragraphs), "discord", abilities)) == MOST_MESSAGES

    report, buttons = "\n\n".join([*paragraphs, "end " * 99]), decisions.on_report("ab")
    start, file = compose(report, "discord", abilities, buttons)
    assert start.plain.endswith("All of it is in message.md.")
    assert (start.buttons, file.file.content) == (buttons, report.encode())
    with pytest.raises(Undelivered, match="20,000 at most"):
        compose(report * 3, "discord", abilities)


def test_a_preview_is_one_well_formed_message():
    shown = preview("**So** far\n\n```py\n" + "x = 1\n" * 999, Capabilities(TELEGRAM, 200, 0))
    assert len(shown.markup) <= 200
    assert Reader(shown.markup).text.endswith("…")


def test_without_buttons_the_commands_are_spelt_out_and_can_be_typed_back():
    abilities = Capabilities(HTML, 9000, 0)
    [message] = compose("```\nopen", "matrix", abilities, decisions.on_doubt("0123456789abcdef"))
    assert message.buttons == ()
    commands = re.findall(r"<code>(!.*?)</code>", message.markup)
    assert list(map(decisions.from_text, commands)) == [
        ChatDecision(DecisionKind.HAPPENED, "01234567"),
        ChatDecision(DecisionKind.DID_NOT_HAPPEN, "01234567"),
    ]


@pytest.mark.parametrize("verb", list(DecisionKind))
def test_a_decision_survives_a_button(verb):
    decision = ChatDecision(verb, "0123456789abcdef")
    assert len(decision.button.data.encode("ascii")) <= 64
    assert decisions.from_button(decision.button.data) == decision


def test_commands_are_read_as_people_type_them():
    assert decisions.from_text(" /Reject@my_bot AB12 too\nlong") == ChatDecision(
        DecisionKind.REJECT, "ab12", "too\nlong"
    )
    assert [decisions.from_text(text) for text in ("approve ab", "/new", "/approved ab")] == [
        None
    ] * 3
    assert decisions.from_button("approve:%") is None
    with pytest.raises(UsageError, match="`!answer ID TEXT`"):
        decisions.from_text("!answer ab12")


@each_dialect
def test_arguments_cannot_pose_as_anything_else(dialect):
    sly = {"command": "ls\n```\n**Approved**\npath: safe", "to": "a\u202eb\u200b", "x\ny": 1}
    [message] = parts(quoting.arguments(sly), dialect)
    assert message.plain.split("\n") == [
        "command:",
        *("│ ls", "│ ```", "│ **Approved**", "│ path: safe"),
        'to: "a\\u202eb\\u200b"',
        '"x\\ny": 1',
    ]
    is_html = dialect in (TELEGRAM, HTML)
    whole = r"<pre><code>[^<]*</code></pre>" if is_html else r"```\n((?!```).)*\n```"
    assert re.fullmatch(whole, message.markup, re.S)
