"""Saves figures as PNG and PDF."""

import io
import logging
import warnings

from etils import epath
from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

from sgjax import files
from sgjax.analysis.plots import TRUETYPE

KINDS = ("png", "pdf")
_DPI = 200
# Matplotlib's own font has no Chinese, Japanese or Korean. It tries these in turn, if installed.
_WIDER_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Noto Sans SC",
    "WenQuanYi Zen Hei",
    "WenQuanYi Micro Hei",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Arial Unicode MS",
    "Droid Sans Fallback",
)

_logger = logging.getLogger(__name__)


def save_figure(figure: Figure, directory: epath.Path, name: str) -> bytes:
    """Saves the figure, and returns its PNG."""
    installed = set(font_manager.get_font_names())
    wider = [font for font in _WIDER_FONTS if font in installed]
    for text in figure.findobj(Text):
        text.set_fontfamily([*text.get_fontfamily(), *wider])
        if "$" in text.get_text() and r"\mathdefault" not in text.get_text():
            text.set_parse_math(False)  # A user's dollar signs. Only a log axis writes formulas.
    pictures = {kind: io.BytesIO() for kind in KINDS}
    with warnings.catch_warnings(record=True) as caught, rc_context(TRUETYPE):
        warnings.filterwarnings("always", "Glyph .* missing")
        for kind, picture in pictures.items():
            figure.savefig(picture, format=kind, dpi=_DPI, bbox_inches="tight")
            files.write_atomically(directory / f"{name}.{kind}", picture.getvalue())
    for message in dict.fromkeys(_reworded(str(warning.message)) for warning in caught):
        _logger.warning("%s.png: %s", name, message)
    return pictures["png"].getvalue()


def width_in_inches(png: bytes) -> float:
    """The width of a PNG from `save_figure`, which crops or widens a figure to fit its text."""
    pixels = int.from_bytes(png[16:20], "big")  # The first field of its header.
    return pixels / _DPI


def _reworded(message: str) -> str:
    if not message.startswith("Glyph"):
        return message
    return (
        "no font here has some of its letters, which show as boxes. Install one such as Noto Sans "
        "CJK, delete matplotlib's font cache, and redraw."
    )
