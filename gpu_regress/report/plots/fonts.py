"""Finding installed fonts for the characters that Matplotlib's own lacks."""

from functools import cache

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import FT2Font

from gpu_regress.report.wording import escape


def _has(path: str, character: str) -> bool:
    try:
        return FT2Font(path).get_char_index(ord(character)) != 0
    except (OSError, RuntimeError):  # listed, but since removed or not scalable
        return False


@cache
def _plain_fonts() -> dict[str, str]:
    """Each family's upright file, sans-serif first. Last Resort only draws boxes."""
    fonts = [
        font
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith("Last Resort")
    ]
    fonts.sort(key=lambda font: ("Sans" not in font.name, "Mono" in font.name, font.name))
    return {font.name: font.fname for font in fonts}


@cache
def _family_with(character: str) -> str | None:
    return next((name for name, path in _plain_fonts().items() if _has(path, character)), None)


def legible(text: str) -> tuple[str, list[str]]:
    """The text and the families that draw it. What none can draw becomes an escape, not a box."""
    families = list(rcParams["font.family"])
    if text.isascii():
        return text, families
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    for character in dict.fromkeys(text):
        if not (character.isascii() or usual.get_char_index(ord(character))):
            family = _family_with(character)
            if family is None:
                text = text.replace(character, escape(character))
            elif family not in families:
                families.append(family)
    return text, families
