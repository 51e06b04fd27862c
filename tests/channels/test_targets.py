import re
import sys

import pytest

from perdure.channels import INBOX, check_target, open_channel, shown
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.integrations.apprise import services


def refusal(target):
    with pytest.raises(UsageError) as caught:
        check_target(target)
    return str(caught.value)


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("telegarm:1", "Did you mean `telegram`? Write it like `telegram:123"),
        ("telegram:123456789:t0ken", "`telegram:CHAT[/THREAD]`"),
        ("Slack:C01", "called `slack`"),
        ("email:a@example.com,t0ken@example.org", "`email:ADDRESS`"),
        ("flie:x", "Did you mean `file`"),
        ("inbx", "Did you mean `inbox`"),
        ("reports/a.md", "Did you mean `file:reports/a.md`"),
        ("pigeon:1", "Use `file:PATH`"),
        ("file:", "needs a path"),
        ("file:reports/", "file:reports/{run}.md"),
        ("file:{secret.X}.md", "secret"),
        ("webhook:example.com/t0ken", "needs a URL"),
        ("webhook:{input.url}", "needs a URL"),
        ("https://example.com/t0ken", "Put `webhook:` before it"),
        ("{input.where}", "Only a secret"),
        ("reader@example.com", "`email:"),
        ("gotfy://host/t0ken", "Did you mean `gotify`"),
        ("gotify:t0ken", "`gotify://…`"),
        ("tgram://t0ken", "apprise cannot use this URL"),
    ],
)
def test_a_bad_target_is_refused_with_a_suggestion_and_without_its_token(target, said):
    assert said in refusal(target)
    assert "t0ken" not in refusal(target)


@pytest.mark.parametrize("name", ["slack", "telegram", "discord", "matrix", "email"])
def test_a_bad_chat_address_is_answered_with_a_good_one(name):
    [example] = re.findall(r"like `(.+)`", refusal(f"{name}:two words"))
    check_target(example)
    assert shown(example) == example
    assert example.startswith(f"{name}:")


def test_a_service_of_apprise_is_answered_with_a_url_that_it_takes():
    [example] = re.findall(r"like `(.+)`", refusal("ntfy:general"))
    check_target(example)
    assert str(services.load(example.replace("HOST", "example.com")).service_name) == "ntfy"


def test_without_apprise_only_its_urls_are_refused_and_the_fix_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    for target in ("ntfy://topic", "{secret.NOTIFY}"):
        assert "perdure install notify" in refusal(target)
    assert "`telegram`" in refusal("telegarm:1")
    check_target("webhook:{secret.HOOK}")


@pytest.mark.parametrize(
    ("target", "label", "repeatable"),
    [
        ("file:out/{run}.md", "file:out/{run}.md", True),
        ("webhook:https://me:pw@example.com/T1/t0ken?k=1", "webhook:https://example.com/…", True),
        ("webhook:{secret.HOOK}/t0ken", "webhook:{secret.HOOK}…", True),
        ("{secret.NOTIFY}", "{secret.NOTIFY}", False),
        ("tgram://123456789:t0ken/42", "tgram://…", False),
        ("slack://xoxb-t0ken/#general", "slack://…", False),
        ("pbul://o.t0kenT0kenT0ken", "pbul://…", False),
        ("ntfy://private-topic", "ntfy://…", False),
        ("json://first.last:12/34@example.com", "json://…", False),
        ("mailtos://me:p@ss@example.com?to=a@example.org", "mailtos://example.com/…", False),
    ],
)
def test_a_label_holds_no_credential(target, label, repeatable, tmp_path):
    assert shown(target) == label
    assert open_channel(target, tmp_path, {}, Settings()).repeatable is repeatable


def test_the_inbox_is_a_target_but_not_a_channel(tmp_path):
    check_target(INBOX)
    with pytest.raises(UsageError, match="not a channel"):
        open_channel(INBOX, tmp_path, {}, Settings())
