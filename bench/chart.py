"""The race as a bar chart: a panel for each workload, on a linear scale of its own."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .heat import Heat
from .timing import duration

OUR_COLOUR, PEER_COLOUR = "#0b6bcb", "#a9b0b8"
PANELS_ACROSS = 3


def _draw_heat(ax: Axes, heat: Heat, slots: int) -> None:
    timed = [(entry, entry.shown) for entry in [heat.ours, *heat.peers] if entry.shown]
    timed.sort(key=lambda pair: (not pair[0].best, pair[1]["seconds"]))
    for place, (entry, run) in enumerate(timed):
        colour = OUR_COLOUR if entry is heat.ours else PEER_COLOUR
        bar = ax.barh(place, run["seconds"], 0.7, color=colour if entry.best else "white", edgecolor=colour)
        miss = "" if entry.best else f"\ngap {run['gap']:.0e}"
        ax.bar_label(bar, [duration(run["seconds"]) + miss], padding=3, fontsize=8)
    ratio = f": {'over ' if heat.is_lower_bound else ''}{heat.ratio:.1f}×" if heat.ratio else ""
    ax.set_title(heat.workload + ratio, loc="left", fontweight="bold", fontsize=11)
    ax.set_yticks(range(len(timed)), [entry.name for entry, _ in timed], fontsize=9)
    ax.tick_params(length=0)
    ax.margins(x=0.35)
    ax.set(xticks=[], ylim=(slots - 0.5, -0.5), frame_on=False)


def draw(heats: list[Heat], path: Path) -> None:
    across = min(PANELS_ACROSS, len(heats))
    down = -(-len(heats) // across)
    slots = 1 + max(sum(bool(peer.runs) for peer in heat.peers) for heat in heats)
    figure = Figure(figsize=(max(6, 4 * across), 0.7 + down * (0.5 + 0.33 * slots)), layout="constrained")
    for place, heat in enumerate(heats, 1):
        _draw_heat(figure.add_subplot(down, across, place), heat, slots)
    figure.suptitle("Time to the optimum, and the fastest peer's time over fastlogit's")
    figure.supxlabel("Shorter is better. A hollow bar stopped more than 1e-6 above the optimum.", fontsize=8)
    figure.savefig(path, dpi=130)
