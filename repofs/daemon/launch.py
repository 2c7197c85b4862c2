"""Who holds which view: admission under the one-writer rule, and revocation."""

import errno
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import trio

from repofs.daemon import mounts, private_git, strays, tasks
from repofs.daemon.folders import find_direct, make_folders
from repofs.daemon.peer import Peer
from repofs.daemon.state import Daemon
from repofs.errors import Refusal, RepofsError, UsageError, to_wire
from repofs.fs.filesystem import MOST_VIEWS
from repofs.fs.view import View
from repofs.policy import Agent, conflict


@dataclass(frozen=True)
class Request:
    policy: str
    role: str
    values: dict[str, Any]
    name: str | None
    wait: bool = False
    task: str | None = None
    fast: bool = False
    log_reads: bool = False
    placeholders: Sequence[str] = ()  # root files, or `folders/`, to show as empty if missing


@dataclass(eq=False)
class Claim:
    """A live agent's hold on its view, and through it on the paths that it can write."""

    view: View
    policy_file: str
    runs: set[Peer] = field(default_factory=set)
    mounted: bool = False
    places: list[str] = field(default_factory=list)
    closing: bool = False


# How long a revoked run may take to stop before its claim is released without it.
_STOP_SECONDS = 5.0


class Launcher:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self.claims: dict[str, Claim] = {}
        self.waiting: list[Agent] = []

    async def lease(self, peer: Peer, request: Request) -> dict[str, Any]:
        claim = await self._admit(peer, request)
        view, agent = claim.view, claim.view.agent
        claim.runs.add(peer)
        peer.mark = strays.new_mark()
        self._daemon.runs += 1
        fast = request.fast or agent.role.fast
        # Afresh for each run: a folder may have gone, or now hold a repository to hide.
        direct = await trio.to_thread.run_sync(find_direct, view) if fast else []
        if fast and not view.direct:
            view.direct = direct
            self._log_view(view, "open")
            if any(writable for _, writable in view.direct):
                await self._daemon.committer.before_direct(view)
        rule = agent.role.sandbox
        return {
            **self._where(claim),
            "mark": peer.mark,
            "rules": agent.describe(),
            "sandbox": {"expose": rule.expose, "network": rule.network, "env": rule.env},
            "documents": [path for path in agent.policy.documents if agent.level(path)],
            "direct": [
                (str(view.root_folder / path), path, writable)
                for path, writable in sorted({*direct} & {*view.direct})
            ],
        }

    async def mount(self, peer: Peer, request: Request, at: str | None) -> dict[str, Any]:
        claim = await self._admit(peer, request)
        where = self._where(claim)
        was_mounted, claim.mounted = claim.mounted, True
        if at is not None and at not in claim.places:
            try:
                tree = self._daemon.tree
                await trio.to_thread.run_sync(mounts.expose, tree, Path(where["path"]), at)
            except (RepofsError, OSError):
                claim.mounted = was_mounted
                await self._close_if_unheld(claim)
                raise
            claim.places.append(at)
        return where | {"path": at or where["path"]}

    async def release(self, peer: Peer, abandoned: bool = False) -> None:
        if abandoned and peer.mark:
            await trio.to_thread.run_sync(strays.kill_marked, peer.mark)
            self._daemon.nursery.start_soon(strays.kill_latecomers, peer.mark)
        peer.mark = None
        for claim in [claim for claim in self.claims.values() if peer in claim.runs]:
            claim.runs.remove(peer)
            await self._close_if_unheld(claim)
            self._daemon.runs -= 1
            self._daemon.announce()

    async def unmount(self, name: str) -> None:
        if name not in self.claims:
            live = ", ".join(self.claims) or "none"
            raise UsageError(f"no agent is named `{name}`; the live ones are: {live}")
        await self.close(self.claims[name], "the operator unmounted its view")

    async def close(self, claim: Claim, why: str = "") -> None:
        daemon, view = self._daemon, claim.view
        if claim.closing:
            return await daemon.until(lambda: self.claims.get(view.name) is not claim)
        claim.closing = True
        for peer in list(claim.runs):
            await peer.send({"error": to_wire(RepofsError(why))})
        for place in claim.places:
            await trio.to_thread.run_sync(mounts.withdraw, daemon.tree, place)
        await daemon.filesystem.detach(view)
        if view.direct:  # only the end of its processes takes back a direct folder
            with trio.move_on_after(_STOP_SECONDS):
                await daemon.until(lambda: not claim.runs)
        if any(writable for _, writable in view.direct):
            try:
                await daemon.committer.after_direct(view)
            except RepofsError as error:
                logging.error("could not record what %s changed: %s", view.name, error)
        daemon.runs -= len(claim.runs)
        self._log_view(view, "close")
        del self.claims[view.name], daemon.views[view.name]
        daemon.announce()

    async def _close_if_unheld(self, claim: Claim) -> None:
        if not (claim.runs or claim.mounted or claim.closing):
            await self.close(claim)

    async def _admit(self, peer: Peer, request: Request) -> Claim:
        daemon = self._daemon
        root = daemon.tree.root
        while True:
            agent = daemon.policy(request.policy).agent(request.role, request.values, request.name)
            if request.task is not None:
                root = await tasks.worktree_for(daemon, request.task, agent)
            claim = self.claims.get(agent.name)
            if claim is not None and claim.closing:
                await self.close(claim)
                continue
            refusal = self._obstacle(agent, request.task)
            if refusal is None:
                claim = claim or self._open(agent, root, request)
                if request.log_reads and not claim.view.log_reads:
                    claim.view.log_reads = True
                    self._log_view(claim.view, "open")
                return claim
            if not request.wait:
                raise refusal
            await self._queue(peer, agent)

    async def _queue(self, peer: Peer, agent: Agent) -> None:
        """Wait for some claim to end, for as long as the client is still there."""
        before = set(self.claims.values())
        self.waiting.append(agent)
        self._daemon.runs += 1  # a barrier that waits for the agents waits for these too
        try:
            async with trio.open_nursery() as nursery:

                async def wake() -> None:
                    await self._daemon.until(
                        lambda: before - set(self.claims.values()) or self._daemon.stopping
                    )
                    nursery.cancel_scope.cancel()

                nursery.start_soon(wake)
                await peer.receive()
                nursery.cancel_scope.cancel()
                before.clear()
        finally:
            self.waiting.remove(agent)
            self._daemon.runs -= 1
        if not before or self._daemon.stopping:
            self._daemon.announce()
            raise RepofsError(f"{agent.name} was still queued when repofs was stopped")

    def _obstacle(self, agent: Agent, task: str | None) -> Refusal | None:
        if self._daemon.stopping:
            raise RepofsError("repofs is stopping; run the command again")
        if (same := self.claims.get(agent.name)) is not None:
            live = same.view.agent
            differences = {
                "role": live.role.name != agent.role.name,
                "parameters": live.values != agent.values,
                "policy": live.policy.digest != agent.policy.digest,
                "task": same.view.task != task,
            }
            what = next((name for name, differs in differences.items() if differs), None)
            reason = f"`{agent.name}` is already live with a different {what}"
            advice = f"Choose another name with --as, or run `repofs unmount {agent.name}`."
            return Refusal(errno.EBUSY, reason, advice) if what else None
        if len(self.claims) >= MOST_VIEWS:
            return Refusal(errno.EBUSY, f"{MOST_VIEWS} agents are live", "Unmount some first.")
        for name, claim in self.claims.items():
            path = conflict(agent, claim.view.agent) if claim.view.task == task else None
            if path is not None:
                reason = f"{agent.name} could write {path}, and so can the live agent {name}"
                advice = "Queue it with --wait, give it a task, or list the path under `shared`."
                return Refusal(errno.EBUSY, reason, advice)
        return None

    def _open(self, agent: Agent, root: Path, request: Request) -> Claim:
        daemon = self._daemon
        make_folders(root, agent.write_folders)
        make_folders(daemon.tree.root, agent.policy.scratch_folders)
        if request.task is not None:  # the main tree's must have a folder to appear in
            common = (*agent.policy.scratch_folders, *agent.policy.documents)
            make_folders(root, [p.rstrip("/").rpartition("/")[0] for p in common])
        daemon.documents.prepare(agent.policy)
        view = View(agent, root, request.task, daemon.log, request.log_reads)
        grafts = private_git.grafts(daemon, agent, request.task)
        if request.task is None:
            daemon.changes.launched(agent)
        daemon.filesystem.attach(view, grafts, request.placeholders)
        daemon.views[view.name] = view
        self.claims[view.name] = Claim(view, request.policy)
        self._log_view(view, "open")
        daemon.announce()
        return self.claims[view.name]

    def _log_view(self, view: View, operation: str) -> None:
        agent = view.agent
        self._daemon.log.write(
            "view",
            view.name,
            operation,
            role=agent.role.name,
            values=agent.values,
            policy=agent.policy.digest,
            task=view.task,
            log_reads=view.log_reads,
            direct=[path for path, _ in view.direct],
        )

    def _where(self, claim: Claim) -> dict[str, Any]:
        name = claim.view.name
        return {"name": name, "path": str(mounts.views_folder(self._daemon.tree) / name)}

    def status(self) -> dict[str, Any]:
        digests = {
            file: self._digest(file) for file in {c.policy_file for c in self.claims.values()}
        }
        views = [
            {
                **self._where(claim),
                "role": claim.view.agent.role.name,
                "values": claim.view.agent.values,
                "task": claim.view.task,
                "runs": len(claim.runs),
                "mounted": claim.mounted,
                "stale_policy": digests[claim.policy_file] != claim.view.agent.policy.digest,
                "since": claim.view.since_ns / 1e9,
                "writes": claim.view.writes,
                "denials": claim.view.denials,
            }
            for claim in self.claims.values()
        ]
        return {"pid": os.getpid(), "views": views, "waiting": [a.name for a in self.waiting]}

    def _digest(self, policy_file: str) -> str | None:
        try:
            return self._daemon.policy(policy_file).digest
        except RepofsError:
            return None
