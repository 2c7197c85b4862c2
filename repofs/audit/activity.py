"""Sums up the log for the report: who worked when, and what was refused."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from repofs.audit.records import Record


@dataclass(frozen=True)
class Lane:
    """One agent's part. `writes` and `refusals` give a count for each moment that had any."""

    agent: str
    role: str
    values: Mapping[str, list[str]]
    spans: list[tuple[datetime, datetime]]
    writes: list[tuple[datetime, int]]
    refusals: list[tuple[datetime, int]]


@dataclass(frozen=True)
class Activity:
    start: datetime | None
    end: datetime | None
    lanes: list[Lane]
    history: list[Record]
    document_versions: list[Record]
    refusals: list[Record]  # one for each agent, operation, path and rule; most frequent first


@dataclass
class _Tally:
    role: str = ""
    values: Mapping[str, list[str]] = field(default_factory=dict)
    opened: datetime | None = None
    last_seen: datetime | None = None
    spans: list[tuple[datetime, datetime]] = field(default_factory=list)
    writes: Counter[datetime] = field(default_factory=Counter)
    refusals: Counter[datetime] = field(default_factory=Counter)

    def add(self, record: Record) -> None:
        moment = record.time.replace(microsecond=record.time.microsecond // 10_000 * 10_000)
        if record.kind == "view" and record.operation == "open":
            self.close(self.last_seen)  # a killed daemon logs no close
            self.opened = record.time
            self.role = record.details.get("role", "")
            self.values = record.details.get("values") or {}
        elif record.kind == "view":
            self.close(record.time)
        elif record.kind in ("write", "document"):
            self.writes[moment] += record.count
        elif record.is_violation:
            self.refusals[moment] += record.count
        self.last_seen = record.time

    def close(self, time: datetime | None) -> None:
        if self.opened and time:
            self.spans.append((self.opened, time))
        self.opened = None


def summarize(records: Iterable[Record], live: Collection[str]) -> Activity:
    tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
    history, versions = [], []
    refusals: dict[tuple[object, ...], Record] = {}
    start = end = None
    for record in records:
        start, end = start or record.time, record.time
        if record.agent and record.kind not in ("history", "task"):
            tallies[record.agent].add(record)
        if record.kind == "history":
            history.append(record)
        elif record.kind == "document":
            versions.append(record)
        elif record.is_violation:
            key = (record.agent, record.operation, record.path, record.details.get("rule"))
            earlier = refusals[key].count if key in refusals else 0
            refusals[key] = replace(record, count=earlier + record.count)
    lanes = []
    for agent, tally in tallies.items():
        tally.close(end if agent in live else tally.last_seen)
        counts = list(tally.writes.items()), list(tally.refusals.items())
        lanes.append(Lane(agent, tally.role, tally.values, tally.spans, *counts))
    lanes.sort(key=lambda lane: (lane.role, len(lane.agent), lane.agent))
    frequent = sorted(refusals.values(), key=lambda record: -record.count)
    return Activity(start, end, lanes, history, versions, frequent)
