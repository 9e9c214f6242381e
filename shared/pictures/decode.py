"""From a picture's file to upright RGB pixels. A pod tries a file in the sandbox before a worker reads it."""

import io
import math
import struct

from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from shared.pictures import KEPT_PIXELS, KEPT_SIDE, PictureFile

MAX_PIXELS = 4096 * 4096
MAX_JPEG_PIXELS = 8192 * 8192
"""A JPEG can be decoded at a half or a quarter of its size."""

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_MAX_KEPT_BYTES = 2 * 2**20
# Ending this far below the kept size lets a 12-megapixel photo be decoded at half size, with no resampling.
_DRAFT_SLACK = 0.8
# By EXIF's number. Pillow's own `exif_transpose` also rewrites the metadata, and fails where that is odd.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Editors write megabytes of metadata, and by default Pillow refuses a file with more than one in a chunk.
PngImagePlugin.MAX_TEXT_CHUNK = 16 * 2**20


def check(data: bytes) -> PictureFile | str:
    """The file as it is to be kept, or else what is wrong with it."""
    fault = "is cut short or damaged"
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            is_jpeg, pixels = isinstance(image, JpegImagePlugin.JpegImageFile), image.width * image.height
            if pixels > (limit := MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS):
                return f"has {image.width} x {image.height} pixels, and the limit is {limit:,}"
            if pixels > MAX_PIXELS and image.info.get("progressive"):  # libjpeg's errors do not tell which.
                fault = "is damaged, or too large for a progressive JPEG"
            is_large = _shrinking(image) < 1
            upright = _upright_rgb(image)
    except UnidentifiedImageError:
        return "is not a PNG, JPEG, WebP or GIF file"
    except Image.DecompressionBombError:
        return f"has far more than the limit of {MAX_PIXELS:,} pixels"
    except MemoryError:
        raise
    except Exception:  # Each of Pillow's decoders has errors of its own.
        return fault
    if is_large or len(data) > _MAX_KEPT_BYTES:
        data = _as_file(upright, is_lossy=is_jpeg)
    return PictureFile(data, *upright.size)


def rgb_pixels(file: PictureFile, size: tuple[int, int], canvas: tuple[int, int]) -> bytes:
    """The picture at `size`, in the middle of a white canvas."""
    with Image.open(io.BytesIO(file.data), formats=_FORMATS) as image:
        upright = _upright_rgb(image).resize(size, Image.Resampling.LANCZOS)
    if canvas == size:
        return upright.tobytes()
    padded = Image.new("RGB", canvas, "white")
    padded.paste(upright, ((canvas[0] - size[0]) // 2, (canvas[1] - size[1]) // 2))
    return padded.tobytes()


def scaled(size: tuple[int, int], factor: float) -> tuple[int, int]:
    return max(int(size[0] * factor), 1), max(int(size[1] * factor), 1)


def _upright_rgb(image: Image.Image) -> Image.Image:
    """Of an animation, the first frame."""
    if (factor := _shrinking(image)) < 1:
        image.draft(None, scaled(image.size, factor * _DRAFT_SLACK))
    image.load()  # Or reading a PNG's EXIF data would, and its errors would pass for theirs.
    turn = _turn_of(image)
    rgb = _on_white(image)
    if (factor := _shrinking(rgb)) < 1:
        rgb = rgb.resize(scaled(rgb.size, factor), Image.Resampling.LANCZOS)
    return rgb.copy() if turn is None else rgb.transpose(turn)


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # Viewers also show a picture with damaged EXIF data.
        return None


def _shrinking(image: Image.Image) -> float:
    return min(math.sqrt(KEPT_PIXELS / (image.width * image.height)), KEPT_SIDE / max(image.size))


def _on_white(image: Image.Image) -> Image.Image:
    if image.mode == "I;16":  # `convert` would clip it to white.
        image = image.point(lambda value: value / 257).convert("L")
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(layer, mask=layer)
    return white


def _as_file(image: Image.Image, *, is_lossy: bool) -> bytes:
    """A drawing or a screenshot stays exact, unless it is so like a photo that a PNG would be large."""
    file = io.BytesIO()
    if not is_lossy:
        image.save(file, "PNG", compress_level=1)
    if is_lossy or file.tell() > _MAX_KEPT_BYTES:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=92, subsampling=0)
    return file.getvalue()
