"""LaTeX as a drawing, so that a report needs no script, no font and no network."""

import functools
import io
import warnings
from typing import Any

POINTS = 12
LONGEST = 2500  # characters; Matplotlib takes about a second for each thousand


@functools.lru_cache(maxsize=256)
def drawn(latex: str) -> bytes | None:
    """As SVG, or None if Matplotlib's mathtext cannot set it, or lacks one of its letters."""
    import matplotlib
    from matplotlib.font_manager import FontProperties, findfont, get_font
    from matplotlib.mathtext import math_to_image

    letters = get_font(findfont("STIXGeneral")).get_charmap()
    if len(latex) > LONGEST or "$" in latex or not all(ord(c) in letters for c in latex):
        return None
    font = FontProperties(size=POINTS, math_fontfamily="stix")
    settings: Any = {"svg.fonttype": "path", "text.usetex": False, "text.parse_math": True}
    settings |= {"text.color": "black", "savefig.bbox": "tight", "savefig.pad_inches": 0.02}
    image = io.BytesIO()
    try:
        with matplotlib.rc_context(settings), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Fractions keep their full size, as in a displayed equation.
            math_to_image("$" + latex.replace(r"\frac", r"\dfrac") + "$", image, font, format="svg")
    except (ValueError, RecursionError):
        return None
    return image.getvalue()
