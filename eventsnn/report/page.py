"""``report.html``: one file that needs nothing else to show."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import eventsnn as es
from eventsnn.data.arrays import read_arrays
from eventsnn.files import write_atomically
from eventsnn.model import Network
from eventsnn.report import text
from eventsnn.report.structure import structure

MAX_RASTERS = 4


def write_report(folder: Path, summary: Mapping[str, Any]) -> Path:
    """Draw the page from a run's summary and the files in its folder alone."""
    import jinja2

    network, chip = es.load(folder / "model.esnn"), es.load(folder / "model.int.esnn")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("eventsnn.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("report.html.j2").render(
        summary=summary,
        name=Path(summary["data"]["source"]).name,
        accuracies=list(text.accuracies(summary)),
        checks=list(text.checks(summary)),
        figures=[(title, note, _png(draw)) for title, note, draw in _figures(folder, summary, network)],
        network=network,
        arithmetic=chip.arithmetic,
        size=structure(chip),
        scenario=(folder / "scenario.resolved.toml").read_text("utf-8"),
    )
    return write_atomically(folder / "report.html", page)


def _figures(
    folder: Path, summary: Mapping[str, Any], network: Network
) -> Iterator[tuple[str, str, Callable[..., Any]]]:
    history = [SimpleNamespace(**record) for record in summary["history"]]
    yield (
        "Accuracy in training",
        "Validation samples are never trained on. If their curve falls while the other rises, the network is "
        "learning its samples by heart.",
        partial(es.plot.accuracy, history),
    )
    yield (
        "Loss",
        "What training lowers. If it still falls steeply at the right, more epochs will help.",
        partial(es.plot.loss, history),
    )
    tested = "integer" in summary["evaluation"]
    yield (
        "Confusion",
        f"The answers of the {'integer network on the test' if tested else 'float network on the training'} "
        "samples. Every count off the diagonal is a mistake.",
        partial(
            es.plot.confusion,
            summary["evaluation"]["integer" if tested else "train"]["confusion"],
            network.classes,
        ),
    )
    run = es.simulate(network, read_arrays(folder / "sample.npz")[0].x)
    for name in [name for name in run.spikes if network.populations[name].spiking][:MAX_RASTERS]:
        yield (
            f"Spikes of {name}",
            "One sample, with a mark for each spike. The fewer the marks, the less work a device does.",
            partial(es.plot.raster, run, name),
        )


def _png(draw: Callable[..., Any]) -> str:
    from matplotlib.figure import Figure

    figure, image = Figure(figsize=(5, 3.5), layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(image, format="png", dpi=160, metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()
