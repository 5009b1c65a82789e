"""Line plots for reports."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from soyops.reports.page import figure_uri

Line = tuple[Sequence[float], Sequence[float]]
_MARKED_UP_TO = 30


def line_plot(lines: dict[str, Line], x_label: str, y_label: str, y_limits: tuple[float, float | None]) -> str:
    plot = Figure(figsize=(4.4, 3.2))
    plot.subplots_adjust(left=0.14, right=0.97, bottom=0.15, top=0.97)
    axes = plot.add_subplot(xlabel=x_label, ylabel=y_label)
    drawn = [axes.plot(x, y, marker="o" if len(x) <= _MARKED_UP_TO else None, ms=3)[0] for x, y in lines.values()]
    axes.set_ylim(*y_limits)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if lines:
        for text in axes.legend(drawn, list(lines), frameon=False, fontsize="small").get_texts():
            text.set_parse_math(False)
    return figure_uri(plot)
