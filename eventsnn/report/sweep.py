"""A sweep's page, and its settings in words, which the command and the page share."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from eventsnn.report.rendering import Picture, render

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = {
    "validation": ("Validation", ".2%"),
    "test": ("Test", ".2%"),
    "operations": ("Operations", ",.0f"),
    "weight_bytes": ("Bytes", ",.0f"),
}


def ranked(keys: Sequence[str], table: "pd.DataFrame") -> list[dict[str, str]]:
    """Each setting's cells by heading, the best first. A figure is its mean and standard deviation."""
    shown = {name: how for name, how in _SHOWN.items() if table[f"{name}_mean"].notna().any()}
    order = table.sort_values(["best", "validation_mean"], ascending=False, kind="stable")
    rows = []
    for row in order.to_dict("records"):
        cells = {"Setting": str(row["setting"])} | {key: str(row[key]) for key in keys}
        for name, (heading, form) in shown.items():
            mean, spread = row[f"{name}_mean"], row[f"{name}_std"]
            cells[heading] = (
                "" if math.isnan(mean) else f"{mean:{form}}" + f" ± {spread:{form}}" * (spread > 0)
            )
        note = "best" if row["best"] else "front" * row["pareto"]
        rows.append(cells | {"Note": f"{row['failed']} of {row['runs']} failed" if row["failed"] else note})
    return rows


def failures(runs: "pd.DataFrame") -> dict[str, list[str]]:
    """For each reason, the runs that failed for it."""
    found: dict[str, list[str]] = {}
    for row in runs[runs["error"] != ""].to_dict("records"):
        found.setdefault(row["error"], []).append(f"setting {row['setting']} with seed {row['seed']}")
    return found


def no_choice(table: "pd.DataFrame") -> str:
    """Why no setting is the best."""
    if (table["failed"] > 0).all():
        return "No setting is chosen, because each has a run that failed."
    return "No setting is chosen, because there is no validation data. Set data.validation above 0."


def sweep_page(name: str, keys: Sequence[str], table: "pd.DataFrame", runs: "pd.DataFrame") -> str:
    from eventsnn.plot.pareto import COSTS, pareto

    chosen = bool(table["best"].any())
    return render(
        "sweep.html.j2",
        name=name,
        keys=keys,
        rows=ranked(keys, table),
        runs=len(runs),
        no_choice=None if chosen else no_choice(table),
        fronts={label: Picture(partial(pareto, table, cost)) for cost, label in COSTS.items() if chosen},
        failures=failures(runs),
    )
