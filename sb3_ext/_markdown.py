"""Escaping users' text for Markdown."""

import re


def escaped(text: str) -> str:
    """Return the text as one line of Markdown that renders literally, even in a table cell."""
    line = " ".join(text.split())
    # An underscore between letters starts no emphasis, so it is left alone to keep names easy to copy.
    line = re.sub(r"[\\`*\[\]<>&|#~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    # At a line's start these would begin a list, a rule or a heading's underline.
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+=](?![\d.])))", r"\1\\", line)
