"""``report.html``: one file that needs nothing else to show."""

import base64
import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import eventsnn as es
from eventsnn.analysis.energy import in_joules
from eventsnn.errors import FileError
from eventsnn.files import PathLike, write_atomically
from eventsnn.model import Network, file
from eventsnn.report import text
from eventsnn.report.figures import Figures, Picture
from eventsnn.report.material import MATERIAL, Material
from eventsnn.report.options import Options

WIDTH, DPI = 4.6, 160  # in inches: on a phone, the smallest text can still be read
SUMMARY_VERSION = 1


def deployed(folder: Path, summary: Mapping[str, Any]) -> Network:
    """A result's integer network or, if it was not quantised, its float one."""
    return es.load(folder / ("model.esnn" if "quantize" in summary["skipped"] else "model.int.esnn"))


def write_report(folder: Path, summary: Mapping[str, Any]) -> Path:
    """Draw the page from a run's summary and the files in its folder alone."""
    import jinja2

    network, chip = es.load(folder / "model.esnn"), deployed(folder, summary)
    figures = Figures(network, summary, file.read(folder / MATERIAL, Material), Options(**summary["report"]))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("eventsnn.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {
        "png": png,
        "whole": "{:,.0f}".format,
        "share": "{:.1%}".format,
        "joules": in_joules,
    }
    page = templates.get_template("report.html.j2").render(
        summary=summary,
        name=Path(summary["data"]["source"]).name,
        findings=[*text.accuracies(summary), *text.costs(summary)],
        checks=list(text.checks(summary)),
        sections={name: figures.section(name) for name in figures.options.figures},
        metrics=figures.judged[1]["metrics"],
        network=network,
        arithmetic=chip.arithmetic,
        scenario=(folder / "scenario.resolved.toml").read_text("utf-8"),
    )
    return write_atomically(folder / "report.html", page)


def redraw(folder: PathLike) -> Path:
    """Write a result's ``report.html`` again, without its data and without training."""
    path, remedy = Path(folder, "summary.json"), "Give a folder that eventsnn run wrote."
    try:
        summary = json.loads(path.read_bytes())
        if summary["version"] != SUMMARY_VERSION:
            raise FileError(f"{path} has format version {summary['version']}. Upgrade eventsnn.")
        if "exports" not in summary:
            raise FileError(f"{folder} holds a network that was only trained, and has no report. {remedy}")
        return write_report(path.parent, summary)
    except es.Error:
        raise
    except OSError as error:
        raise FileError(f"Cannot read {error.filename}: {error.strerror}. {remedy}") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise FileError(
            f"{path} is damaged, or does not fit the files beside it ({error!r}). {remedy}"
        ) from error


def png(picture: Picture) -> str:
    from matplotlib import style
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from PIL import Image

    # The page must not depend on its author's Matplotlib settings, which may even send text to TeX.
    with style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = FigureCanvasAgg(Figure(figsize=(WIDTH, picture.height), dpi=DPI, layout="constrained"))
        picture.draw(ax=canvas.figure.subplots())
        # Once: savefig would draw everything twice.
        pixels, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
    image = io.BytesIO()
    # A palette makes the page a third of the size.
    colours = Image.frombuffer("RGBA", size, pixels).convert("RGB")
    colours.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(image, "png")
    return base64.b64encode(image.getvalue()).decode()
