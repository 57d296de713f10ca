"""Makes Matplotlib draw user text literally."""

from collections.abc import Iterable

from matplotlib.font_manager import get_font_names
from matplotlib.text import Text

# Matplotlib's default font has no CJK glyphs. These fonts ship with Linux, macOS or Windows.
_FALLBACK_FONTS = {"Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"}


def configure_user_text(texts: Iterable[Text]) -> None:
    """Disables math parsing in `texts`, and adds the installed CJK fonts as fallbacks."""
    fonts = ["DejaVu Sans", *sorted(_FALLBACK_FONTS.intersection(get_font_names()))]
    for text in texts:
        text.set(parse_math=False, fontfamily=fonts)
