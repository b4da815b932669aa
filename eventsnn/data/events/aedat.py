"""The outline of an AEDAT 4 file, checked before faery decodes it.

faery follows the header's offsets unchecked, takes its text for UTF-8, and allocates whatever length a packet claims.
"""

import struct
from pathlib import Path

MAGIC = b"#!AER-DAT4.0\r\n"
_NO_INDEX = -1  # the recording was not closed, so it may end inside a packet's first bytes


def require_sound(path: Path) -> None:
    with path.open("rb") as file:
        size = path.stat().st_size

        def length() -> int:
            claimed = _number(file.read(4), 0, "<I")
            if file.tell() + claimed > size:
                raise ValueError(f"a part of {claimed:,} bytes reaches past its end")
            return claimed

        if file.read(len(MAGIC)) != MAGIC:
            raise ValueError(f"it does not begin with {MAGIC!r}")
        index = _index(file.read(length()))
        while file.tell() != index and (index != _NO_INDEX or file.tell() + 8 <= size):
            file.seek(4, 1)
            file.seek(length(), 1)


def _number(content: bytes, place: int, code: str) -> int:
    if not 0 <= place <= len(content) - struct.calcsize(code):
        raise ValueError("it ends early, or its header points outside itself")
    return int(struct.unpack_from(code, content, place)[0])


def _index(header: bytes) -> int:
    """Where the packets end. The header is a FlatBuffer of the compression, that place and a description."""
    table = _number(header, 0, "<I")
    fields = table - _number(header, table, "<i")
    compression, index, text = (
        _number(header, fields + slot, "<H") if slot < _number(header, fields, "<H") else 0
        for slot in (4, 6, 8)
    )
    _number(header, table + compression, "<i")
    if text:
        start = table + text + _number(header, table + text, "<I")
        last = start + 3 + _number(header, start, "<I")
        _number(header, last, "B")
        header[start + 4 : last + 1].decode()
    return _number(header, table + index, "<q") if index else _NO_INDEX
