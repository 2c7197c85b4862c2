"""Draws a report as one HTML page that needs nothing else: no script, font or network."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from repofs.audit import wording
from repofs.audit.records import Record
from repofs.audit.report import DocumentSize, Report
from repofs.text import printable

_BINS = 400
_REFUSALS_PER_AGENT = 20


@dataclass(frozen=True)
class _Axis:
    start: datetime
    length: timedelta

    def at(self, time: datetime) -> float:
        """Per cent of the way along."""
        return round(100 * (time - self.start) / self.length, 2)

    def bins(self, moments: list[tuple[datetime, int]]) -> list[tuple[float, int]]:
        counts: Counter[float] = Counter()
        for time, count in moments:
            counts[max(0, round(self.at(time) * _BINS / 100)) * 100 / _BINS] += count
        return list(counts.items())

    def labels(self) -> list[str]:
        form = "%b %d %H:%M" if self.length > timedelta(hours=12) else "%H:%M:%S"
        steps = min(4, int(self.length.total_seconds()))
        return [_clock(self.start + self.length * step / steps, form) for step in range(steps + 1)]


def render(report: Report) -> str:
    activity = report.activity
    axis = None
    if activity.start and activity.end:
        axis = _Axis(activity.start, max(activity.end - activity.start, timedelta(seconds=1)))
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["clock"] = _clock
    environment.filters["grouped"] = "{:,}".format
    environment.filters["action"] = lambda record: wording.action(replace(record, count=1))
    environment.filters["remarks"] = wording.remarks
    return environment.get_template("report.html").render(
        report=report,
        axis=axis,
        totals=_totals(report),
        refusals=_most_frequent_per_agent(activity.refusals),
        size_outline=partial(_size_outline, activity.document_versions, axis),
    )


def _clock(time: datetime, form: str = "%H:%M:%S") -> str:
    return time.astimezone().strftime(form)


def _totals(report: Report) -> list[tuple[str, int, bool]]:
    """Each figure's name, its number, and whether any at all is cause to look."""
    lanes, history = report.activity.lanes, report.activity.history
    return [
        ("Agents", len(lanes), False),
        ("Writes", sum(count for lane in lanes for _, count in lane.writes), False),
        ("Barriers", sum(record.operation == "barrier" for record in history), False),
        ("Refusals", sum(record.count for record in report.activity.refusals), True),
        ("Findings", len(report.check.findings), True),
    ]


def _most_frequent_per_agent(refusals: list[Record]) -> list[Record]:
    seen: Counter[str] = Counter()
    shown = []
    for record in refusals:
        seen[record.agent] += 1
        if seen[record.agent] <= _REFUSALS_PER_AGENT:
            shown.append(record)
    return shown


def _size_outline(
    versions: list[Record], axis: _Axis | None, document: DocumentSize, top: int
) -> str:
    """The corners of a step chart in a box 100 wide and high, with `top` tokens at its top."""
    steps = {
        axis.at(record.time): record.details["tokens"]
        for record in versions
        if axis and record.path == document.path
    }
    corners, height = ["0,100"], 100.0
    for x, tokens in [*(steps or {0: document.tokens}).items(), (100, document.tokens)]:
        corners.append(f"{x},{height}")
        height = round(100 - 100 * min(tokens, top) / top, 2)
        corners.append(f"{x},{height}")
    return " ".join([*corners, "100,100"])
