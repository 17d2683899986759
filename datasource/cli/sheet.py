"""A grid of images, each above its caption."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..memory import Array
from .output import printable

MOST_TILES = 1024

_TILE, _GAP, _LINE, _MOST_LINES = 112, 10, 14, 4
_PAPER, _MAT, _INK, _FAINT_INK = "#ffffff", "#dddddd", "#000000", "#666666"


def is_image(value: Any) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or not value.size:
        return False
    return value.ndim == 2 or (value.ndim == 3 and min(value.shape[::2]) <= 4)


def _limits(images: Sequence[Array]) -> tuple[float, float]:
    """The values that are black and white: the same for all, so that they can be compared."""
    if images[0].dtype == np.uint8 and max(image.max() for image in images) > 31:
        return 0, 255  # Smaller ones are class numbers, which would all look black.
    finite = [own for image in images if (own := image[np.isfinite(image)]).size]
    low = min([0.0, *(float(own.min()) for own in finite)])
    return low, max([1.0 if low == 0 else 0.0, *(float(own.max()) for own in finite)])


def _picture(image: Array, low: float, high: float) -> Image.Image:
    if image.ndim == 3 and image.shape[0] <= 4:
        image = image.transpose(1, 2, 0)
    levels = np.nan_to_num((image.astype(np.float64) - low) / (high - low)).clip(0, 1)
    pixels = (levels * 255).round().astype(np.uint8)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    factor = _TILE / max(picture.size)
    width, height = (max(1, round(length * factor)) for length in picture.size)
    method = Image.Resampling.NEAREST if factor > 1 else Image.Resampling.LANCZOS
    return picture.convert("RGBA").resize((width, height), method)


def _shortened(text: str, font: Any) -> str:
    text = printable(text[:80]).encode("ascii", "backslashreplace").decode()  # As the font has.
    while font.getlength(text) > _TILE:
        text = text.removesuffix("...")[:-1] + "..."
    return text


def contact_sheet(images: Sequence[Array], captions: Sequence[Sequence[str]]) -> Image.Image:
    """Channels come first or last. A caption is a few lines, of which the first is faint."""
    across = min(len(images), max(8, math.isqrt(len(images))))
    width, height = _TILE + _GAP, _TILE + _GAP + _LINE * min(_MOST_LINES, len(captions[0]))
    size = _GAP + across * width, _GAP + -(-len(images) // across) * height
    sheet, font, limits = Image.new("RGB", size, _PAPER), ImageFont.load_default(), _limits(images)
    draw = ImageDraw.Draw(sheet)
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = _GAP + number % across * width, _GAP + number // across * height
        draw.rectangle((left - 1, top - 1, left + _TILE, top + _TILE), _MAT)
        picture = _picture(image, *limits)
        corner = left + (_TILE - picture.width) // 2, top + (_TILE - picture.height) // 2
        sheet.paste(picture, corner, picture)
        for line, text in enumerate(caption[:_MOST_LINES]):
            place = left, top + _TILE + 2 + line * _LINE
            draw.text(place, _shortened(text, font), _INK if line else _FAINT_INK, font)
    return sheet
