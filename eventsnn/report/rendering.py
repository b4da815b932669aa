"""Pages from templates, with their pictures inside them."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from eventsnn.analysis.energy import in_joules

WIDTH, HEIGHT, DPI = 4.6, 3.4, 160  # in inches: on a phone, the smallest text can still be read


class Picture(NamedTuple):
    """`draw` takes ``ax=``. The `height` is in inches, at a width that all pictures share."""

    draw: Callable[..., Any]
    caption: str = ""
    height: float = HEIGHT


def render(template: str, **values: Any) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("eventsnn.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {
        "png": png,
        "whole": "{:,.0f}".format,
        "share": "{:.1%}".format,
        "joules": in_joules,
    }
    return templates.get_template(template).render(**values)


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
