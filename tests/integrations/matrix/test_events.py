import pytest

from perdure.integrations.matrix.events import Room, incoming

ME = "@bot:x.test"
ROOM = Room("!r", {ME: "Perdure"})
LISTED = {"m.mentions": {"user_ids": [ME]}}


def read(body, **content):
    content = {"msgtype": "m.text", "body": body} | content
    return incoming({"event_id": "$e", "sender": "@ann:x.test", "content": content}, ROOM, ME)


@pytest.mark.parametrize(
    ("body", "content"),
    [
        ("Perdure: !new", LISTED),
        (f"{ME}: !new", {"m.mentions": {}}),
        (f"[Perdure](https://matrix.to/#/{ME}) !new", LISTED),
        ("Bot !new", {"formatted_body": '<a href="https://matrix.to/#/%40bot%3Ax.test">Bot</a>'}),
    ],
)
def test_each_clients_mention_is_taken_out(body, content):
    heard = read(body, **content)
    assert (heard.text, heard.mentions_bot) == ("!new", True)


@pytest.mark.parametrize("body", ["Perdure is slow", f"{ME}.evil.test hello", f"{ME}s hello"])
def test_a_name_alone_or_a_longer_account_is_no_mention(body):
    heard = read(body)
    assert (heard.text, heard.mentions_bot) == (body, False)


def test_only_the_first_message_of_a_thread_replies_to_its_root():
    def after(latest):
        relation = {"rel_type": "m.thread", "event_id": "$root", "is_falling_back": True}
        return read("> Hm", **{"m.relates_to": relation | {"m.in_reply_to": {"event_id": latest}}})

    assert (after("$root").replies_to, after("$later").replies_to) == ("$root", None)
    assert (after("$later").address.thread, after("$later").text) == ("$root", "> Hm")


@pytest.mark.parametrize("odd", [None, 7, [], {"m.in_reply_to": 7, "user_ids": 7, "size": "7"}])
def test_content_of_any_shape_is_survived(odd):
    keys = ("m.relates_to", "m.mentions", "formatted_body", "info", "filename")
    heard = read(odd, msgtype="m.file", url="mxc://x.test/a", **dict.fromkeys(keys, odd))
    assert (heard.text, heard.attachments[0].name) == ("", "file")
    assert read("Hi", msgtype=odd) is None


def test_a_voice_note_is_the_senders_own_unless_it_shows_signs_of_forwarding():
    def is_own(url, *keys):
        heard = read("a.ogg", msgtype="m.audio", url=url, **{key: {} for key in keys})
        return heard.attachments[0].is_own_voice

    voice = "org.matrix.msc3245.voice"
    assert is_own("mxc://x.test/a", voice)
    assert not is_own("mxc://x.test/a")
    assert not is_own("mxc://x.test.other/a", voice)
    assert not is_own("mxc://x.test/a", voice, "m.forwarded")
