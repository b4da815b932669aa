"""Prints a workbook's sheet as JSON. This runs as a process of its own, and imports nothing from eventsnn.

Calamine allocates a sheet's whole rectangle before it tells its size, and ends the process if that fails. One stray
cell can make it gigabytes.
"""

import json
import sys
from contextlib import suppress
from typing import Any

from python_calamine import CalamineWorkbook


def _text(cell: Any) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _read(path: str, wanted: str | None, max_cells: int) -> dict[str, Any]:
    with CalamineWorkbook.from_path(path) as book:
        found: dict[str, Any] = {"names": book.sheet_names, "filled": 0, "lines": [], "columns": []}
        chosen = None
        for name in book.sheet_names:
            if wanted in (None, name):
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                found["filled"] += sheet.height > 0
                if chosen is None or sheet.height * sheet.width > chosen.height * chosen.width:
                    chosen = sheet
    if chosen is None or chosen.start is None:
        return found
    if chosen.height * chosen.width > max_cells:
        raise MemoryError
    numbered = enumerate(chosen.to_python(), chosen.start[0] + 1)
    rows = {line: row for line, row in numbered if row.count("") < len(row)}
    columns = [list(map(_text, column)) for column in zip(*rows.values(), strict=True)]
    return found | {"name": chosen.name, "lines": list(rows), "columns": columns}


def main() -> None:
    path, wanted, max_cells, max_bytes = json.load(sys.stdin)
    with suppress(ImportError, ValueError, OSError):  # Only some systems have this cap.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    sys.stdout.write(json.dumps(_read(path, wanted, max_cells)))


if __name__ == "__main__":
    main()
