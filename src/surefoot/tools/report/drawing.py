"""A panel as a picture, for the page or for a paper."""

import io
import re
from collections.abc import Sequence
from typing import Any

from surefoot.tools.report.curves import Panel

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_DASHES = ("solid", "dashed", "dashdot")
_STYLE: Any = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "surefoot",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}


def look(method: int) -> tuple[str, str]:
    """The colour and the line style of a task's method."""
    return _COLOURS[method % len(_COLOURS)], _DASHES[method // len(_COLOURS) % len(_DASHES)]


def for_page(panel: Panel) -> str:
    """The panel as an svg element. It holds no text from the user."""
    text = rendered(panel, "svg", panel.title).decode()
    return re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", text[text.index("<svg") :], flags=re.DOTALL)


def rendered(panel: Panel, kind: str, title: str, labels: Sequence[str] = ()) -> bytes:
    """The panel as a file of that `kind`. With the methods' `labels` it stands alone, as a figure for a paper."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.4, 3), layout="constrained" if labels else None)
        axes = figure.add_subplot() if labels else figure.add_axes((0.14, 0.15, 0.82, 0.75))
        lines = [_draw(axes, curve) for curve in panel.curves]
        if panel.baseline is not None:
            axes.axhline(panel.baseline, color="#555555", linestyle=(0, (6, 3)), linewidth=1)
            where = axes.get_yaxis_transform()
            axes.text(0.01, panel.baseline, "baseline", transform=where, va="bottom", color="#555555", fontsize=8)
        steps = "Gradient steps" if panel.offline else "Environment steps"
        axes.set(title=title, xlabel={"steps": steps, "seconds": "Seconds"}[panel.axis])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=5)
        axes.grid(alpha=0.2)
        if labels:
            axes.set_ylabel(panel.title)
            axes.legend(lines, [labels[curve.method] for curve in panel.curves], frameon=False, fontsize=8)
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=300)
    return buffer.getvalue()


def _draw(axes: Any, curve: Any) -> Any:
    colour, dashes = look(curve.method)
    axes.fill_between(curve.x, curve.y.low, curve.y.high, color=colour, alpha=0.18, linewidth=0)
    if curve.limit is not None:
        axes.axhline(curve.limit, color=colour, linestyle="dotted", linewidth=1)
    marker = "o" if len(curve.x) == 1 else None
    return axes.plot(curve.x, curve.y.middle, color=colour, linestyle=dashes, linewidth=1.4, marker=marker)[0]
