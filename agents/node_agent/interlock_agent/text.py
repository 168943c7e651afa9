"""Makes text fit to be sent: a string over the limit would end the stream."""

from interlock_proto import terms

_LONGEST_LINE_BYTES = 255


def clipped(text: str, most_bytes: int = terms.MAX_TEXT_BYTES) -> str:
    encoded = text.encode(errors="replace")
    if len(encoded) > most_bytes:
        encoded = encoded[: most_bytes - 3] + b"..."
    return encoded.decode(errors="ignore")


def printable(text: str) -> str:
    """One short line, whoever wrote it."""
    start = text[: terms.MAX_TEXT_BYTES]
    line = "".join(character if character.isprintable() else " " for character in start)
    return clipped(line.strip(), _LONGEST_LINE_BYTES)
