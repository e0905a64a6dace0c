"""The wide benchmark's figures: as lines, as a file, as one Markdown table and as a chart."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Side:
    # A multiple of the plain model's time.
    ratio: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.ratio:.{2 if self.ratio < 10 else 0}f}, {self.megabytes:.0f} MB"


@dataclasses.dataclass(frozen=True)
class Result:
    model: str
    interface: str
    work: str
    plain_ms: float
    sides: dict[str, Side]

    def fastest_peer(self) -> str | None:
        peers = self.sides.keys() - {"netfold"}
        return min(peers, key=lambda name: self.sides[name].ratio, default=None)

    def texts(self) -> tuple[str, str]:
        peer = self.fastest_peer()
        return str(self.sides["netfold"]), f"{peer} {self.sides[peer]}" if peer else ""

    def __str__(self) -> str:
        ours, peer = self.texts()
        names = f"{self.model:14} {self.interface:12} {self.work:18}"
        return f"{names} {self.plain_ms:9.2f}  {ours:15} {peer}"


HEADING = f"{'Model':14} {'Interface':12} {'Work':18} {'Plain ms':>9}  {'netfold':15} Fastest peer"


def append_to(file: Path, result: Result) -> None:
    with file.open("a") as lines:
        print(json.dumps(dataclasses.asdict(result)), file=lines)


def read(file: Path) -> list[Result]:
    """The latest result for each model, interface and work."""
    results = {}
    for fields in map(json.loads, file.read_text().splitlines()):
        sides = {name: Side(**side) for name, side in fields.pop("sides").items()}
        results[fields["model"], fields["interface"], fields["work"]] = Result(
            **fields, sides=sides
        )
    return list(results.values())


def markdown(results: Sequence[Result], models: Sequence[str]) -> str:
    rows: dict[str, dict[str, str]] = {}
    for result in results:
        ours, peer = result.texts()
        cell = f"**{ours}**<br>{peer}" if peer else f"**{ours}**"
        rows.setdefault(f"{result.interface}: {result.work}", {})[result.model] = cell
    lines = [["Work", *models], ["---", *["---:"] * len(models)]]
    lines += [[work, *(cells.get(model, "") for model in models)] for work, cells in rows.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def draw(results: Sequence[Result], file: Path) -> None:
    """One panel for each work that a peer does too, through Python."""
    from matplotlib.figure import Figure

    panels: dict[str, list[Result]] = {}
    for result in results:
        if result.interface == "Python" and result.fastest_peer():
            panels.setdefault(result.work, []).append(result)
    models = list(dict.fromkeys(each.model for panel in panels.values() for each in panel))
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    grid = figure.subplots(2, (len(panels) + 1) // 2, sharey=True, squeeze=False)
    for axes, (work, panel) in zip(grid.flat, panels.items(), strict=False):
        rows = [models.index(each.model) for each in panel]
        ours = [each.sides["netfold"].ratio for each in panel]
        theirs = [each.sides[str(each.fastest_peer())].ratio for each in panel]
        axes.hlines(rows, ours, theirs, color="0.8", zorder=1)
        axes.scatter(theirs, rows, color="0.45", marker="s", label="fastest peer")
        axes.scatter(ours, rows, color="tab:blue", label="netfold")
        axes.axvline(1, color="0.3", linewidth=0.6)
        axes.set(title=work, xscale="log", ylim=(len(models) - 0.5, -0.5))
        axes.set_yticks(range(len(models)), models)
        span = min(1, *ours, *theirs) / 1.2, max(1, *ours, *theirs) * 1.2
        ticks = [0.1, 0.3, 1, 3, 10, 30, 100] if span[1] / span[0] > 6 else [0.2, 0.5, 1, 2, 4]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xlim(span)
        axes.minorticks_off()
    figure.supxlabel("Time, as a multiple of the plain model's")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(file, dpi=90)
