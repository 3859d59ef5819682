"""Writing a picture to the file that a user names."""

import warnings
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from framesift.schemas import FramesiftError, UsageError


def check_name(path: Path) -> str:
    """Returns the format. A name with no ending gets a PNG."""
    if (format := path.suffix[1:].lower() or "png") not in FigureCanvasBase.get_supported_filetypes():
        raise UsageError(f"Can't draw a picture as {path.name}. End its name with .png, .svg or .pdf.")
    return format


def save(draw: Callable[[], Figure], path: Path) -> None:
    format = check_name(path)
    # Users' text is neither mathematics nor TeX, and may be in a script that the font lacks.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(path, format=format)
        except (OSError, ValueError) as error:
            raise FramesiftError(f"Can't write the plot {path}: {error}") from error
