"""Measuring and wrapping text without a renderer. Lengths are in points."""

import functools
import re
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.font_manager import FontProperties
    from matplotlib.text import Text

LINE = 1.25  # the height of a line, in font sizes
HINTING = 1.04  # glyphs that are snapped to pixels come out a little wider
SMALLEST_FONT = 5.0
UNBROKEN = 14  # a word of so many characters is never broken
SPARE_FONT = "DejaVu Sans"  # comes with Matplotlib, and has Greek and subscripts
MATHEMATICS = re.compile(r"(?<!\\)\$")


@functools.lru_cache(maxsize=4096)
def _advance(character: str, font: "FontProperties") -> float:
    from matplotlib.textpath import text_to_path

    def width(string: str) -> float:
        return text_to_path.get_text_width_height_descent(string, font, ismath=False)[0]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # drawing will report a missing glyph
        return width(f"|{character}|") - width("||")


def ruler(font: "FontProperties", size: float) -> Callable[[str], float]:
    """A function that gives the width of a string's longest line, in this font at this size."""
    unit = font.copy()
    unit.set_size(1)
    advance = functools.cache(lambda character: _advance(character, unit))

    def width(string: str) -> float:
        return HINTING * size * max(sum(map(advance, line)) for line in string.split("\n"))

    return width


def wrapped(string: str, room: float, width: Callable[[str], float]) -> str:
    """The string with line breaks: at spaces, and within a word that is too long for any line."""
    if MATHEMATICS.search(string) or width(string) <= room:
        return string
    lines = []
    for paragraph in string.split("\n"):
        line = ""
        for word in paragraph.split(" "):
            if line and width(f"{line} {word}") <= room:
                line = f"{line} {word}"
                continue
            if line:
                lines.append(line)
            line = ""
            for character in re.findall(r"\\\$|.", word):
                if len(line) >= UNBROKEN and width(line + character) > room:
                    lines.append(line)
                    line = ""
                line += character
        lines.append(line)
    return "\n".join(lines)


def wrap(text: "Text", string: str, room: float) -> tuple[float, float]:
    """Show a string in a text, broken into lines, and return its width and height in points.

    Args:
        text: A Matplotlib text, such as `label` returns.
        string: What it is to say.
        room: The greatest width of a line, in points.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> text = draw.label(Figure().subplots(), 0, 0, "")
        >>> width, height = draw.wrap(text, "certified contraction", 60)
        >>> text.get_text().splitlines()
        ['certified', 'contraction']
    """
    size = size_of(text)
    width = ruler(text.get_fontproperties(), size)
    shown = wrapped(string, room, width)
    text.set_text(shown)
    return width(shown), LINE * size * (shown.count("\n") + 1)


def size_of(text: "Text") -> float:
    return text.get_fontproperties().get_size_in_points()


def with_spare(families: list[str]) -> list[str]:
    """These font families, then one for the glyphs that they lack."""
    from matplotlib import rcParams

    is_default = families == ["sans-serif"] and rcParams["font.sans-serif"][:1] == [SPARE_FONT]
    if is_default or SPARE_FONT in families:
        return families
    return [*families, SPARE_FONT]


def keep_glyphs(text: "Text") -> None:
    """Neither a font without Greek, nor TeX, which stops at η or at w_max, may spoil a label."""
    text.set_fontfamily(with_spare(text.get_fontfamily()))
    if not MATHEMATICS.search(text.get_text()):
        text.set_usetex(False)
