"""What happened: the log, and what is drawn from it."""

import time
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from repofs.api.base import StrPath
from repofs.api.proofs import Proofs
from repofs.api.views import Views
from repofs.errors import UsageError
from repofs.log import KINDS

if TYPE_CHECKING:
    from repofs.audit.learn import Learned
    from repofs.audit.records import Record
    from repofs.audit.report import Report

_FOLLOW_SECONDS = 0.1


class Records(Proofs, Views):
    def log(
        self,
        *,
        agent: str | None = None,
        path: str = "",
        kind: str | None = None,
        denied: bool = False,
        since: datetime | None = None,
        until: datetime | None = None,
        last: int | None = None,
    ) -> list["Record"]:
        """The records that pass every filter, oldest first.

        `path` covers all below it, `denied` leaves out routine probes, and the operator's `agent`
        is "".
        """
        return list(
            self.stream_log(
                agent=agent,
                path=path,
                kind=kind,
                denied=denied,
                since=since,
                until=until,
                last=last,
            )
        )

    def stream_log(
        self,
        *,
        agent: str | None = None,
        path: str = "",
        kind: str | None = None,
        denied: bool = False,
        since: datetime | None = None,
        until: datetime | None = None,
        last: int | None = None,
        follow: bool = False,
    ) -> Iterator["Record"]:
        """As `log`, one record at a time. With `follow` it then waits for more, up to `until`."""
        from repofs.audit.records import Filter, Reader

        if kind is not None and kind not in KINDS:
            raise UsageError(f"the log has no kind `{kind}`; choose from {', '.join(KINDS)}")
        if last is not None and last < 0:
            raise UsageError(f"cannot show the last {last} records; give 0 or more")
        since, until = since and since.astimezone(), until and until.astimezone()
        kinds = [kind] if kind else KINDS
        reader = Reader(
            self.tree, Filter(agent, self.tree.relative(path), kinds, denied, since, until)
        )
        self._flush_log()
        yield from reader.read() if last is None else deque(reader.read(), last)
        while follow:
            time.sleep(_FOLLOW_SECONDS)
            follow = until is None or time.time() < until.timestamp() + _FOLLOW_SECONDS
            yield from reader.read()

    def learn(self, *, since: datetime | None = None) -> "Learned":
        """The narrowest readable policy that allows the logged run. It changes no file."""
        from repofs.audit.learn import learn
        from repofs.audit.usage import logged_usage

        policy = self.policy
        self._flush_log()
        usages, notes = logged_usage(self.tree, policy, since and since.astimezone())
        return learn(policy, self.policy_file.read_text(encoding="utf-8"), usages, notes)

    def report(self, output: StrPath | None = None, *, since: datetime | None = None) -> "Report":
        """Write the HTML report. By default it goes in the git folder, where no agent sees it."""
        from repofs.audit.page import render
        from repofs.audit.report import build_report

        file = Path(output).absolute() if output else self.tree.state / "report.html"
        live = [view.name for view in self.status().views]
        records = self.stream_log(since=since)
        report = build_report(self.tree, self.policy, self.check(), records, live, file)
        self.tree.state.mkdir(mode=0o700, exist_ok=True)
        file.write_text(render(report), encoding="utf-8")
        return report

    def _flush_log(self) -> None:
        # The daemon writes out its buffer before it answers any request.
        self.status()
