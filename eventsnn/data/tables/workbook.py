"""Decoding a workbook in a process of its own.

Calamine allocates a sheet's whole rectangle before it tells its size, and ends the process if that fails. One stray
cell can make it gigabytes.
"""

import json
import re
import subprocess
from importlib.util import find_spec
from multiprocessing.spawn import get_executable
from pathlib import Path
from typing import Any

from eventsnn.data.tables.sheet import REFUSED
from eventsnn.errors import DataError, UnsupportedError


def decode(path: Path, sheet: str | None, max_cells: int, size: int) -> Any:
    """Return what ``sheet.py`` prints. `size` is that of the workbook, unpacked."""
    if (calamine := find_spec("python_calamine")) is None:
        raise UnsupportedError(f"Reading {path} needs calamine. Run: pip install python-calamine")
    # A cell takes 32 bytes in calamine and 8 in a list, and one that is filled takes its text too.
    max_bytes = 48 * max_cells + 100 * size
    request = json.dumps([str(Path(str(calamine.origin)).parents[1]), str(path), sheet, max_cells, max_bytes])
    # Without site, Python starts sooner and nothing else prints.
    command = [get_executable(), "-S", "-P", str(Path(__file__).with_name("sheet.py"))]
    try:
        child = subprocess.run(command, input=request.encode(), capture_output=True, check=False)
    except OSError as error:
        raise _no_child(path, str(error)) from error
    if not child.returncode:
        return json.loads(child.stdout)
    complaint = child.stderr.decode(errors="replace").strip()
    if re.search("memory allocation of|MemoryError|Cell limit", complaint):
        raise DataError(
            f"A sheet spans more than {max_cells:,} cells, empty ones included. Delete any stray cell "
            "far from the table (Ctrl+End finds it), or save the table as CSV."
        )
    last = complaint.rpartition("\n")[2]
    raise (
        ValueError(last)
        if child.returncode == REFUSED
        else _no_child(path, last or f"status {child.returncode}")
    )


def _no_child(path: Path, cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"The Python process that decodes {path} failed ({cause}). Save the table as CSV or, where Python is part of "
        "another program, give multiprocessing.set_executable the path of its interpreter."
    )
