import base64
import json
import random
import string

import pytest

from perdure.core import key_shapes
from perdure.core.masking import Masker
from tests.support.keys import ALNUM, github_token, noise, pem

URL_SAFE, HEX = ALNUM + "-_", "0123456789abcdef"
AWS_ID = "AKIA" + noise(16, string.ascii_uppercase + "234567")
KEYS = {
    "private_key": pem(),
    "anthropic_key": "sk-ant-api03-" + noise(95, URL_SAFE),
    "openrouter_key": "sk-or-v1-" + noise(64, HEX),
    "openai_key": "sk-proj-" + noise(156, URL_SAFE),
    "api_key": "sk-" + noise(48),
    "groq_key": "gsk_" + noise(52),
    "xai_key": "xai-" + noise(80),
    "huggingface_token": "hf_" + noise(34, string.ascii_letters),
    "google_key": "AIza" + noise(35, URL_SAFE),
    "google_client_secret": "GOCSPX-" + noise(28, URL_SAFE),
    "github_token": github_token(),
    "gitlab_token": "glpat-" + noise(20, URL_SAFE),
    "slack_token": f"xoxb-{noise(12, string.digits)}-{noise(13, string.digits)}-{noise(24)}",
    "stripe_key": "sk_live_" + noise(99),
    "sendgrid_key": f"SG.{noise(22)}.{noise(43)}",
    "npm_token": "npm_" + noise(36),
    "pypi_token": "pypi-AgE" + noise(150, URL_SAFE),
    "docker_token": "dckr_pat_" + noise(27),
    "digitalocean_token": "dop_v1_" + noise(64, HEX),
    "shopify_token": "shpat_" + noise(32, HEX),
    "telegram_token": f"{noise(10, string.digits)}:AA{noise(33)}",
    "aws_key_id": AWS_ID,
}
mask = Masker().text


@pytest.mark.parametrize("name", KEYS)
def test_a_key_is_masked_wherever_it_stands(name):
    for frame in ("{}", "KEY={}\n", '"a\\n{}"', "?k%3D{}&b", "-{}", "${{K:-{}}}", "é{}.", "a_{} "):
        assert mask(frame.format(KEYS[name])) == frame.format(f"[secret:{name}]")


def test_an_aws_secret_is_known_by_its_label():
    key = noise(40, ALNUM + "+/")
    for frame in ("aws_secret_access_key = {}", '"SecretAccessKey": "{}"'):
        assert mask(frame.format(key)) == frame.format("[secret:aws_secret_key]")
    assert mask(key) == key
    assert {*KEYS, "aws_secret_key"} == key_shapes.NAMES


def test_a_private_key_is_masked_when_it_is_escaped_numbered_or_cut_short():
    lines = pem().splitlines()
    for text in (
        json.dumps({"private_key": pem("PRIVATE KEY")}),
        pem("RSA PRIVATE KEY", f"Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{noise(32)}\n\n"),
        "\n".join(f"keys/id:{number}:{line}" for number, line in enumerate(lines)),
        "\n".join(f"-{line}" for line in lines),
        "\n".join(lines[:3]),
    ):
        assert not any(line in mask(text) for line in lines[1:-1]), text
    assert mask(f"{pem()}\n{pem('CERTIFICATE')}") == f"[secret:private_key]\n{pem('CERTIFICATE')}"


@pytest.mark.parametrize(
    "text",
    [
        "task-" + noise(40),
        "sk-learn-is-a-library-for-machine-learning-in-python",
        "sk-ant-api03-your-own-key-goes-right-here",
        "ghp_" + "x" * 36,
        "AKIA" + "IOSFODNN7EXAMPLE",
        f"https://files.example/a?X-Amz-Credential={AWS_ID}%2F20260101",
        'HEADER = "-----BEGIN PRIVATE KEY-----"\nFOOTER = "-----END PRIVATE KEY-----"',
        "npm_config_registry hf_hub_download " + noise(40, HEX),
        f"{noise(30)}-sk-{noise(60)}",
    ],
)
def test_what_only_resembles_a_key_is_left(text):
    assert mask(text) == text


def test_encoded_data_is_left():
    data = random.Random(0).randbytes(3_000_000)
    for text in (base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode()):
        assert not Masker().spans(text)


def test_text_that_is_all_starts_of_keys_is_searched_to_its_end():
    """With a pattern that backtracks, this would take hours."""
    for start in (
        "sk-",
        "sk-ant-",
        "ghp_",
        "1:AA",
        "SG.",
        "-----BEGIN PRIVATE KEY-----" + "a" * 39,
    ):
        text = start * (500_000 // len(start)) + "!" * 200 + github_token()
        assert mask(text).endswith("![secret:github_token]")


def test_a_known_key_keeps_its_name_and_a_known_part_does_not_expose_the_rest():
    key = github_token()
    assert Masker([("MINE", key)]).text(key) == "[secret:MINE]"
    assert Masker([("PART", key[10:20])]).text(key) == "[secret:github_token]"


@pytest.mark.parametrize("size", [1, 7, 50])
def test_a_stream_shows_no_part_of_a_key(size):
    labelled = "aws_secret_access_key = " + noise(40)
    text = " and ".join([*KEYS.values(), labelled]) + " is all!\n"
    shown = held = ""
    for start in range(0, len(text), size):
        ready, held = Masker().split_stream(held + text[start : start + size])
        shown += ready
    assert (shown, held) == (mask(text), "")
