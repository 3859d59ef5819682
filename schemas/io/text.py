"""Users' text, made safe to show."""

import re

CONTROLS = r"\x00-\x09\x0b-\x1f\x7f-\x9f"


def printable(text: str, also: str = "") -> str:
    """Spells out the control characters that a file's name may hold, which a terminal would obey."""
    return re.sub(f"[{CONTROLS}{also}]", lambda match: ascii(match[0])[1:-1], text)
