"""Keeps users' text inert wherever it is shown."""


def printable(text: str, keep: str = "") -> str:
    """Escape control characters and undecodable bytes, except for the characters in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else _escape(c) for c in text)


def _escape(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()
