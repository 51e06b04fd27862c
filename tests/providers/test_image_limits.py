from dataclasses import replace

import pytest

from perdure.core.ids import random_id
from perdure.core.messages import Image, Message, Text, ToolCall
from perdure.providers.base import ModelRequest
from perdure.providers.image_limits import RequestLimits, stated_count
from perdure.providers.images import REFUSED, TOO_MANY, ImageLimiter
from tests.support.images import LIMITS, PNG, bitmap_of, bomb, image_refusal, noise, plain, stored
from tests.support.model_server import KEY, error


def showing(*images):
    return Message(role="user", parts=(Text(text="See."), *images))


def numbered(count):
    return [stored(plain((number, 0, 0))) for number in range(count)]


def enforce(server, limits=None):
    server.respond = lambda request: image_refusal(request, limits) or "Seen."


@pytest.fixture
def groq(converse, server):
    """A model of its own, since what a provider refused is remembered."""
    enforce(server, LIMITS["groq"])
    env = {"GROQ_BASE_URL": f"{server.url}/v1", "GROQ_API_KEY": KEY}
    return converse(env | {"PERDURE_MODEL": f"groq/m-{random_id()}"})


async def test_stored_images_are_resized_or_replaced_by_a_line(talk, server):
    enforce(server)
    unusable = [stored(PNG[:50]), stored(bomb()), stored(b"<svg/>")]
    talk.messages = [
        showing(*unusable, Image(media_type="image/png", data="A"), stored(PNG, "image/gif")),
        Message(role="assistant", parts=(ToolCall(id="a", name="read_file"),)),
        Message.result("a", "Shots.", images=(stored(plain(size=(9000, 90))), stored(PNG[:40]))),
    ]
    await talk.step()
    talk.messages.append(Message.user("Again."))
    await talk.step()

    first, second = server.requests
    assert [bitmap_of(data).size for data in first.images] == [(8, 8), (2000, 20)]
    assert first.text.count("[An image is left out here. It ") == 5
    assert second.items[: len(first.items)] == first.items


async def test_the_oldest_of_many_images_are_left_out_ten_at_a_time(converse, server):
    enforce(server)
    talk, images = converse(server.env("anthropic")), numbered(102)
    talk.messages = [showing(*images[:100])]
    for image in (stored(plain(size=(2400, 24))), *images[100:]):
        talk.messages.append(showing(image))
        await talk.step()

    first, *_, last = server.requests
    assert [len(request.images) for request in server.requests] == [91, 92, 93]
    assert (first.images[0], last.images[-1]) == (images[10].data, images[-1].data)
    assert last.text.count(TOO_MANY) == 10


async def test_images_shrink_and_then_go_to_keep_a_request_within_its_size(groq, server):
    images = [stored(noise((700, 600), seed=seed)) for seed in range(3)]
    groq.messages = [showing(images[0])]
    await groq.step()
    groq.messages.append(showing(*images[1:]))
    await groq.step()
    groq.messages.append(Message.user("word " * 580_000))
    await groq.step()

    alone, together, crowded = server.requests
    assert alone.images == [images[0].data]
    assert [bitmap_of(data).format for data in together.images] == ["JPEG"] * 3
    assert crowded.images == together.images[-1:]


async def test_a_lower_count_is_learnt_from_one_refusal(groq, server):
    enforce(server, replace(LIMITS["groq"], count=2))
    groq.messages = [showing(*numbered(9))]
    await groq.ask()
    await groq.ask()
    assert [len(request.images) for request in server.requests] == [5, 2, 2]


@pytest.mark.parametrize(
    ("said", "count"),
    [
        ("Total number of images exceeds the maximum allowed of 8.", 8),
        ("Exceeded maximum number of images (50) allowed in the request.", 50),
        ("Too many images in request: 51, maximum allowed: 50.", 50),
        ("At most 0 image(s) may be provided in one prompt.", 0),
        ("image exceeds 5 MB maximum", None),
    ],
)
def test_the_count_is_read_from_each_provider_s_wording(said, count):
    assert stated_count(said) == count


async def test_an_image_that_is_refused_all_the_same_fails_no_turn(groq, server):
    before, bad, after = numbered(3)
    server.respond = lambda r: error(400, "Invalid image.") if bad.data in r.images else "Seen."
    groq.messages = []
    for image in (before, bad, after):
        groq.messages.append(showing(image))
        await groq.step()

    assert len(server.requests) == 4 and REFUSED in server.requests[-1].text
    assert server.requests[-1].images == [before.data, after.data]


async def test_an_error_that_was_not_about_the_images_costs_none(groq, server):
    groq.messages = [showing(stored(PNG))]
    server.respond = error(400, "The tool make_image has an invalid schema.")
    assert "invalid schema" in (await groq.failure()).message
    server.respond = "Seen."
    await groq.ask()
    assert server.requests[-1].images == [stored(PNG).data]


async def test_an_image_is_resized_once_even_if_its_message_is_read_again():
    class Recorder:
        async def complete(self, request, on_text):
            return request.messages

    def large():
        return showing(stored(plain(size=(2400, 24))))

    limiter, kept = ImageLimiter(Recorder(), "a/b", RequestLimits()), large()
    first, second, reread = [
        (await limiter.complete(ModelRequest("", [message], [], 1), print))[0]
        for message in (kept, kept, large())
    ]
    assert first is second and first is not kept
    assert reread.parts[1] is first.parts[1]
