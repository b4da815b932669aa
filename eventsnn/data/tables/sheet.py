"""Prints a workbook's sheet as JSON. `workbook` runs this as a program, which imports nothing from eventsnn."""

import json
import sys
from contextlib import suppress
from typing import Any

REFUSED = 3  # the exit status where the file is at fault


def _texts(cells: tuple[Any, ...]) -> list[str]:
    return [repr(cell).removesuffix(".0") if type(cell) is float else str(cell) for cell in cells]


def _read(book: Any, wanted: str | None, max_cells: int) -> dict[str, Any]:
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
    columns = list(map(_texts, zip(*rows.values(), strict=True)))
    return found | {"name": chosen.name, "lines": list(rows), "columns": columns}


def main() -> None:
    packages, path, wanted, max_cells, max_bytes = json.load(sys.stdin)
    sys.path.append(packages)
    from python_calamine import CalamineWorkbook

    with suppress(ImportError, ValueError, OSError):  # Only some systems have this cap.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    try:
        sys.stdout.write(json.dumps(_read(CalamineWorkbook.from_path(path), wanted, max_cells)))
    except BaseException as error:  # A panic of Rust's is no Exception.
        print(str(error) or type(error).__name__, file=sys.stderr)
        sys.exit(REFUSED)


if __name__ == "__main__":
    main()
