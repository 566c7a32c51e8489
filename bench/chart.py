"""The pictures of the race and of the sweep."""

from pathlib import Path
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .heat import UNJUDGED, Heat
from .timing import duration

OUR_COLOUR, PEER_COLOUR = "#0b6bcb", "#a9b0b8"
KIND_COLOURS = ["#0072b2", "#56b4e9", "#009e73", "#e69f00", "#cc79a7"]  # Okabe and Ito's, for the colour-blind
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
    """A panel for each workload, on a linear scale of its own."""
    across = min(PANELS_ACROSS, len(heats))
    down = -(-len(heats) // across)
    slots = 1 + max(sum(bool(peer.runs) for peer in heat.peers) for heat in heats)
    figure = Figure(figsize=(max(6, 4 * across), 0.7 + down * (0.5 + 0.33 * slots)), layout="constrained")
    for place, heat in enumerate(heats, 1):
        _draw_heat(figure.add_subplot(down, across, place), heat, slots)
    figure.suptitle("Time to the optimum, and the fastest peer's time over fastlogit's")
    figure.supxlabel("Shorter is better. A hollow bar stopped more than 1e-6 above the optimum.", fontsize=8)
    figure.savefig(path, dpi=130)


def draw_ratios(heats: list[Heat], remark: str, path: Path) -> None:
    """A bar for each race, from a tie at 1×, on a logarithmic scale."""
    colours = dict(zip(dict.fromkeys(heat.kind for heat in heats), KIND_COLOURS, strict=False))
    ratio_of = {heat.workload: heat.ratio or 1 for heat in heats if heat.is_decided}
    heats, ratios = sorted(heats, key=lambda heat: -ratio_of.get(heat.workload, 0)), list(ratio_of.values())
    figure = Figure(figsize=(9, 1.7 + 0.21 * len(heats)), layout="constrained")
    ax = figure.add_subplot(xscale="log", ylim=(len(heats) - 0.4, -0.6), frame_on=False)
    for place, heat in enumerate(heats):
        ratio = ratio_of.get(heat.workload, 1)
        excuse = "no peer finished" if heat.ours.best else "fastlogit failed" if heat.is_judged else UNJUDGED
        label = f"{ratio:.1f}×" if heat.is_decided else excuse
        ax.bar_label(ax.barh(place, ratio - 1, 0.7, 1, color=colours[heat.kind]), [label], padding=3, fontsize=8)
    ax.set_yticks(range(len(heats)), [heat.workload.partition(" ")[2][:48] for heat in heats], size=8, parse_math=False)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.axvline(mean := geometric_mean(ratios), color="grey", linewidth=0.8, linestyle="--", zorder=0)
    title = f"The fastest peer's time to the optimum over fastlogit's: mean {mean:.1f}×, worst {min(ratios):.1f}×"
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]
    ax.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    ax.set(xlim=(0.75 * min(*ratios, 1.2), 1.5 * max(*ratios, 2)), xlabel=remark)
    ax.minorticks_off()
    ax.tick_params(axis="y", length=0)
    handles = [Patch(color=colour, label=kind) for kind, colour in colours.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, fontsize=9)
    figure.suptitle(title, fontsize=11)
    figure.savefig(path, dpi=130)
