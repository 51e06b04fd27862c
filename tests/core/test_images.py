import random

import pytest
from PIL import Image as Pillow

from perdure.core.errors import UsageError
from perdure.core.images import image_of, resized
from tests.support.images import PNG, bitmap_of, bomb, file_of, noise, plain, stored

KINDS = ("PNG", "JPEG", "GIF", "WEBP")


@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_image_is_kept_and_half_of_one_is_refused(kind):
    data = file_of(bitmap_of(stored(noise((64, 64))).data), kind)
    assert image_of(data, "a") == stored(data, f"image/{kind.lower()}")
    with pytest.raises(UsageError, match="a is damaged or incomplete"):
        image_of(data[: len(data) // 2], "a")


def test_a_decompression_bomb_is_refused_before_it_is_decoded():
    with pytest.raises(UsageError, match=r"30,000 by 30,000 pixels.* 80 megapixels"):
        image_of(bomb(), "a")


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_resized_or_refused_and_raises_nothing_else():
    rng, refused = random.Random(8), 0
    for kind in KINDS * 50:
        data = bytearray(plain(kind=kind))
        data[rng.randrange(len(data))] = rng.randrange(8)
        try:
            assert max(bitmap_of(resized(stored(data), 4, 5000).data).size) <= 4
        except UsageError:
            refused += 1
    assert 0 < refused < 200


def test_a_small_image_stays_as_it_is_but_for_a_wrong_type():
    image = stored(PNG)
    assert resized(image, 8, 5000) is image
    assert resized(stored(PNG, "image/jpeg"), 8, 5000) == image


@pytest.mark.parametrize("side", [40, 100])
def test_a_photo_is_turned_as_its_exif_says(side):
    photo, exif = Pillow.new("RGB", (80, 40), "white"), Pillow.Exif()
    photo.paste("black", (0, 0, 40, 40))
    exif[0x0112] = 6

    sent = bitmap_of(resized(stored(file_of(photo, "JPEG", exif=exif)), side, 5000).data)

    assert sent.size == ((20, 40) if side == 40 else (40, 80)) and not sent.getexif()
    assert sent.getpixel((5, 2))[0] < 20 and sent.getpixel((5, sent.height - 2))[0] > 235


def test_transparency_costs_pixels_and_an_opaque_image_becomes_a_jpeg():
    clear, opaque = (resized(stored(noise((99, 99), m)), 99, 16_000) for m in ("RGBA", "RGB"))
    assert len(clear.data) <= 16_000 and bitmap_of(clear.data).mode == "RGBA"
    assert (opaque.media_type, bitmap_of(opaque.data).size) == ("image/jpeg", (99, 99))


def test_unusual_images_keep_their_colours():
    def pixel(bitmap, kind="PNG", **options):
        sent = resized(stored(file_of(bitmap, kind, **options)), 4, 5000)
        assert sent.media_type in ("image/png", "image/jpeg")
        return bitmap_of(sent.data).getpixel((0, 0))

    red, blue = (Pillow.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    assert pixel(red, "GIF", save_all=True, append_images=[blue]) == (255, 0, 0)
    assert pixel(Pillow.new("P", (8, 8)), transparency=0)[3] == 0
    assert pixel(Pillow.new("I;16", (8, 8), 0x8000)) == (128, 128, 128)
    assert pixel(Pillow.new("RGB", (9000, 1), "blue")) == (0, 0, 255)
    assert pixel(red.convert("CMYK"), "JPEG") == pytest.approx((255, 0, 0), abs=3)


def test_a_png_whose_metadata_has_a_wrong_checksum_is_still_a_picture():
    whole = file_of(Pillow.new("RGB", (8, 8)), "PNG")
    damaged = whole[:33] + b"\0\0\0\3tEXta\0b" + b"\0\0\0\0" + whole[33:]

    assert resized(image_of(damaged, "It"), 100, 10_000) == stored(whole, "image/png")
