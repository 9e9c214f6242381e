"""Files as people have them, and those that are of no use."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from shared.pictures import KEPT_PIXELS, KEPT_SIDE
from shared.pictures.decode import check, rgb_pixels
from tests.support.seeing import file_of, noise

RED, BLUE, WHITE = (220, 30, 30), (30, 30, 220), (255, 255, 255)


def flag(size=(64, 32)):
    """Blue, with a red top left quarter."""
    image = Image.new("RGB", size, BLUE)
    image.paste(RED, (0, 0, size[0] // 2, size[1] // 2))
    return image


def seen(data):
    file = check(data)
    size = file.width, file.height
    return Image.frombytes("RGB", size, rgb_pixels(file, size, size))


def assert_alike(image, expected):
    assert image.size == expected.size
    assert np.abs(np.array(image, int) - np.array(expected.convert("RGB"), int)).mean() < 6


def claiming(width, height):
    """A PNG whose header claims this size."""
    data = file_of(noise(0, (8, 8)))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("form", "mode"),
    [
        *(("PNG", mode) for mode in ("RGB", "RGBA", "P", "L", "LA", "1")),
        *(("JPEG", mode) for mode in ("RGB", "L", "CMYK")),
        *[("WEBP", "RGB"), ("WEBP", "RGBA"), ("GIF", "P")],
    ],
)
def test_each_format_and_mode_looks_as_it_should(form, mode):
    image = flag().convert(mode)
    assert_alike(seen(file_of(image, form)), image)


def test_sixteen_bits_of_grey_are_scaled_and_not_clipped():
    assert seen(file_of(Image.new("I;16", (8, 8), 100 * 257))).getpixel((0, 0)) == (100, 100, 100)


@pytest.mark.parametrize("form", ["PNG", "WEBP", "GIF"])
def test_what_is_transparent_is_white(form):
    image = Image.new("RGBA", (64, 32), (0, 0, 0, 0))
    expected = Image.new("RGB", image.size, WHITE)
    for each in (image, expected):
        each.paste((*RED, 255), (0, 0, 32, 32))
    assert_alike(seen(file_of(image, form)), expected)


@pytest.mark.parametrize("form", ["PNG", "WEBP", "GIF", "MPO"])
def test_of_several_frames_the_first_counts(form):
    data = file_of(flag(), form, save_all=True, append_images=[Image.new("RGB", (64, 32))])
    assert_alike(seen(data), flag())


@pytest.mark.parametrize("orientation", range(10))
def test_a_photo_is_turned_as_its_exif_data_say(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = file_of(flag(), "JPEG", exif=exif)
    assert_alike(seen(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0not a TIFF header", b"Exif\0\0II*\0\x08"], ids=["junk", "cut"])
def test_damaged_exif_data_do_not_spoil_a_whole_picture(form, exif):
    assert_alike(seen(file_of(flag(), form, exif=exif, dpi=(72, 72))), flag())


def test_a_png_may_hold_megabytes_of_an_editors_metadata():
    metadata = PngImagePlugin.PngInfo()
    metadata.add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    assert_alike(seen(file_of(flag(), pnginfo=metadata)), flag())


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_a_sliver_is_kept_short_as_a_worker_pads_it_in_proportion(form):
    assert_alike(seen(file_of(flag((4 * KEPT_SIDE, 64)), form)), flag((KEPT_SIDE, 16)))


def test_a_large_photo_is_kept_smaller_and_turned_only_once():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = seen(file_of(flag((4032, 3024)), "JPEG", exif=exif))
    assert image.width * image.height <= KEPT_PIXELS
    assert_alike(image, flag((2016, 1512)).transpose(Image.Transpose.ROTATE_270))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"%PDF-1.7", "is not a PNG, JPEG, WebP or GIF"),
        (file_of(flag(), "TIFF"), "is not a PNG, JPEG, WebP or GIF"),
        (file_of(noise(0))[:5000], "cut short"),
        (file_of(noise(0), "JPEG")[:2000], "cut short"),
        (claiming(5000, 4000), "has 5000 x 4000 pixels"),
        (claiming(12_000, 12_000), "has 12000 x 12000 pixels"),
        (claiming(100_000, 100_000), "far more than the limit"),
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_useless_file_has_its_reason(data, reason):
    assert reason in check(data)
