"""What a cell's text stands for: a number, a date, a category or nothing."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eventsnn.checks import Array

_NOTHING = ("", "?", "-", "--", ".", "–", "—", "NA", "N/A", "#N/A", "<NA>", "NaN", "Null", "None", "Missing")  # noqa: RUF001
NO_NUMBER = frozenset(case(text) for text in _NOTHING for case in (str, str.lower, str.upper))
# "None" and "NA" can be the names of categories.
NO_CATEGORY = ("", "?", "#N/A", "NaN", "nan", "NULL", "null")

_MINUS, _UNITS, _GAPS = "\u2212", "$€£¥₹%", " \u00a0\u202f'\u2019"


def _spelling(mark: str, groups: str) -> str:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{groups}{_GAPS}][0-9]{{3}})+)"
    sign, unit = f"[-+{_MINUS}]?", f"([{_GAPS}]?[{_UNITS}][{_GAPS}]?)?"
    digits = f"({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)"
    signed = f"({sign}{unit}|{unit}{sign}){digits}([eE][-+]?[0-9]+)?{unit}"
    # Accountants write a negative number as (5) or 5-.
    return rf"^({signed}|\({unit}{digits}{unit}\)|{digits}-)$"


# By decimal mark. Python and Arrow read these patterns alike.
SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_POINT, _COMMA = (re.compile(pattern).match for pattern in SPELLINGS.values())
_PLAIN = re.compile(r"-?[0-9]+\.?[0-9]*").fullmatch
_BLANKS = pc.SetLookupOptions(pa.array(NO_NUMBER))

_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d*)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|(19|20)\d\d-[01]\d|(\d\d?[-. ]+)?{_MONTH}[- ]+(\d\d?,? )?\d{{2,4}}"
)
is_date = re.compile(rf"({_DAY})([ t,]+{_TIME})?|{_TIME}", re.IGNORECASE).fullmatch


def is_number(text: str) -> bool:
    return bool(_PLAIN(text) or _POINT(text) or _COMMA(text))


def decimal_mark(texts: Any) -> tuple[str | None, str | None]:
    """Return the mark that most of the telling numbers have, and one such as ``1,234`` that does not tell."""
    if not _holds(texts, ",") and _plainly(texts.filter(pc.match_substring(texts, "."))) is not None:
        return ".", None
    point, comma = (np.asarray(pc.match_substring_regex(texts, SPELLINGS[mark])) for mark in ".,")
    points, commas = np.sum(point > comma), np.sum(comma > point)
    unclear = np.flatnonzero(point & comma & np.asarray(pc.match_substring(texts, ",")))
    mark = None if not points + commas else "," if commas > points else "."
    return mark, texts[int(unclear[-1])].as_py() if unclear.size else None


def parse_numbers(cells: Any, mark: str) -> tuple[Array, Array]:
    """Return a column's numbers, NaN where there is none, and a mask of the cells that hold other text."""
    clean = np.zeros(len(cells), bool)
    if not pa.types.is_string(cells.type):
        return np.asarray(cells.cast(pa.float64(), safe=False)), clean
    if mark == "." and (numbers := _plainly(cells)) is not None:
        return numbers, clean
    cells = pc.if_else(pc.is_in(cells, options=_BLANKS), None, cells)
    if mark == "." or not _holds(cells, "."):
        numbers = _plainly(cells if mark == "." else pc.replace_substring(cells, ",", "."))
        if numbers is not None:
            return numbers, clean
    # Patterns are slow, and text repeats itself.
    coded = cells.dictionary_encode(null_encoding="encode").combine_chunks()
    cells, codes = coded.dictionary, np.asarray(coded.indices)
    # Arrow compiles each anew, which takes longer than looking at a few words.
    if len(cells) < 100 and not any(map(is_number, filter(None, cells.to_pylist()))):
        return np.full(len(codes), np.nan), np.asarray(cells.is_valid()).take(codes)
    spelt = pc.match_substring_regex(cells, SPELLINGS[mark]).fill_null(True)
    plain = pc.replace_substring(pc.if_else(spelt, cells, None), _MINUS, "-")
    plain = pc.replace_substring_regex(plain, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
    plain = pc.replace_substring(pc.replace_substring_regex(plain, f"[^-+0-9eE{mark}]", ""), ",", ".")
    per = np.where(np.asarray(pc.match_substring(cells, "%").fill_null(False)), 100, 1)
    return (np.asarray(plain.cast(pa.float64())) / per).take(codes), ~np.asarray(spelt).take(codes)


def _holds(cells: Any, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())


def _plainly(cells: Any) -> Array | None:
    with suppress(pa.ArrowInvalid):
        if len(cells) > 1000:  # A cast that fails is slow, so some cells go ahead.
            cells[:100].cast(pa.float64())
        return np.asarray(cells.cast(pa.float64()))
    return None


def tidied(text: str) -> str:
    """A name without the differences that nobody sees."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())


def category(text: str) -> str:
    """A category's name, or "" for none. A whole number is the same category however it was saved."""
    if text in NO_CATEGORY:
        return ""
    if text.isascii() and text.isalnum():
        return text
    whole = re.fullmatch(r"(-?[0-9]+)[.,]0{1,2}|(-?[0-9]+)\.0{4,}", text)
    if re.fullmatch(r"-?[0-9]\.[0-9]+[eE]\+[0-9][0-9]", text) and float(text).is_integer():
        return str(int(float(text)))
    return (whole[1] or whole[2]) if whole else tidied(text)


def folded(name: str) -> str:
    """What two spellings of one category share. In a short code, such as ``a`` or ``Aa``, case is meaning."""
    plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
    return plain if len(plain) > 2 or plain in ("no", "ok") else name
