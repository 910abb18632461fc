"""A load test's report: one table, and for each scenario a plot of load, instances and latency."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure


class Call(NamedTuple):
    sent_s: float
    ended_s: float
    succeeded: bool


class Count(NamedTuple):
    at_s: float
    pods: int
    serving: int


class Run(NamedTuple):
    name: str
    title: str
    calls: list[Call]
    counts: list[Count]
    peak_pods: int
    maximum_burst: int

    @property
    def failed(self) -> int:
        return sum(not call.succeeded for call in self.calls)

    def second(self, time_s: float) -> int:
        return max(0, int(time_s - self.counts[0].at_s))


def _latency_s(calls: list[Call], percentile: int) -> float:
    latencies_s = sorted(call.ended_s - call.sent_s for call in calls)
    return latencies_s[(len(calls) - 1) * percentile // 100]


def _plot_load(axes: Axes, run: Run) -> None:
    edges = range(run.second(run.counts[-1].at_s) + 2)
    lines = {
        ("sent", "tab:gray"): [call.sent_s for call in run.calls],
        ("succeeded", "tab:blue"): [call.ended_s for call in run.calls if call.succeeded],
        ("failed", "tab:red"): [call.ended_s for call in run.calls if not call.succeeded],
    }
    for (label, colour), times_s in lines.items():
        tally = Counter(map(run.second, times_s))
        axes.stairs([tally[s] for s in edges[:-1]], edges, label=label, color=colour, linewidth=1.5)
    axes.set_ylabel("calls a second")


def _plot_instances(axes: Axes, run: Run) -> None:
    times_s = [count.at_s - run.counts[0].at_s for count in run.counts]
    pods, serving = ([count[column] for count in run.counts] for column in (1, 2))
    axes.fill_between(times_s, pods, step="post", color="lightgray", label="the plan's pods")
    axes.step(times_s, serving, where="post", label="serving")
    axes.axhline(run.maximum_burst, color="tab:red", linestyle="--", label="maximumBurst")
    axes.set_ylabel("instances")


def _plot_latency(axes: Axes, run: Run) -> None:
    by_second = defaultdict(list)
    for call in run.calls:
        by_second[run.second(call.sent_s)].append(call)
    seconds = sorted(by_second)
    for percentile, colour in ((99, "tab:orange"), (50, "tab:blue")):
        latencies_s = [_latency_s(by_second[second], percentile) for second in seconds]
        middles_s = [second + 0.5 for second in seconds]
        axes.plot(middles_s, latencies_s, ".-", color=colour, label=f"p{percentile}")
    axes.set_ylabel("latency in s,\nby when sent")
    axes.set_xlabel("seconds")


def _plot(run: Run, path: Path) -> None:
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    figure.suptitle(run.title)
    plots = (_plot_load, _plot_instances, _plot_latency)
    for axes, plot in zip(figure.subplots(len(plots), sharex=True), plots, strict=True):
        plot(axes, run)
        axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=100)


def write_report(runs: list[Run], directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    table = ["|Scenario|Calls|Failed|p50|p99|Slowest|Most pods|maximumBurst|", "|-" * 8 + "|"]
    images = []
    for run in runs:
        latencies = (f"{_latency_s(run.calls, percentile):.2f} s" for percentile in (50, 99, 100))
        cells = (
            run.title,
            len(run.calls),
            run.failed,
            *latencies,
            run.peak_pods,
            run.maximum_burst,
        )
        table.append(f"|{'|'.join(map(str, cells))}|")
        _plot(run, image := directory / f"loadtest-{run.name}.png")
        images.append(f"![{run.title}]({image.name})")
    report = directory / "report.md"
    report.write_text("\n\n".join(["# Load test", "\n".join(table), *images]) + "\n")
    return report
