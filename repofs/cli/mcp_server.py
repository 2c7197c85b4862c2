"""The documents and `.repofs/` as MCP tools. In a view they act as its agent."""

from collections.abc import Iterator
from contextlib import contextmanager

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from repofs.api.documents import SharedDocuments, describe_room
from repofs.errors import RepofsError
from repofs.tree import INFO_FOLDER

_INSTRUCTIONS = (
    "Several agents work in this repository at once and share documents that take only appends"
    " and edits, under a token cap. Give `path` only if there are several documents."
)


@contextmanager
def _telling_the_model() -> Iterator[None]:
    try:
        yield
    except (RepofsError, OSError) as error:
        raise ToolError(_unicode(str(error))) from None


def _unicode(text: str) -> str:
    """MCP carries only Unicode, and a document may hold other bytes."""
    return text.encode(errors="replace").decode()


def build_server(repo: SharedDocuments) -> MCPServer:
    server = MCPServer("repofs", instructions=_INSTRUCTIONS, log_level="WARNING")
    reads = server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
    writes = server.tool(structured_output=False)

    @reads
    def doc_read(path: str | None = None, version: int | None = None) -> list[str]:
        """Read the shared document, or an earlier version. Gives its text, then the room left."""
        with _telling_the_model():
            state = repo.doc_read(path=path, version=version)
        return [_unicode(state.text), describe_room(state)]

    @writes
    def doc_append(text: str, path: str | None = None) -> str:
        """Add a paragraph at the end of the shared document."""
        with _telling_the_model():
            return describe_room(repo.doc_append(text, path=path))

    @writes
    def doc_edit(old: str, new: str, all: bool = False, path: str | None = None) -> str:
        """Replace `old`, which must occur exactly once unless `all`. An empty `new` deletes it."""
        with _telling_the_model():
            return describe_room(repo.doc_edit(old, new, all=all, path=path))

    @reads
    def doc_log(limit: int = 20, path: str | None = None) -> str:
        """Who changed what in the shared document lately, and which of your drafts were refused."""
        with _telling_the_model():
            log = repo.doc_log(path=path, limit=limit)
        lines = []
        for version in log.versions:
            lines.append(f"version {version.version} by {version.agent or 'the operator'}")
            lines += (f"  {edit.removed!r} -> {edit.added!r}" for edit in version.edits)
        lines += (f"refused draft {draft.id}: {draft.reason}" for draft in log.drafts)
        return "\n".join(lines) or "no versions yet"

    @reads
    def doc_draft(id: str, path: str | None = None) -> str:
        """Get back the text of one of your saves that was refused."""
        with _telling_the_model():
            return _unicode(repo.doc_draft(id, path=path))

    def info(name: str) -> str:
        with _telling_the_model():
            return (repo.tree.root / INFO_FOLDER / name).read_text(errors="replace")

    if repo.tree.is_view:

        @reads
        def rules() -> str:
            """What you may read and write in this repository."""
            return info("rules")

        @reads
        def denials() -> str:
            """Why your latest file operations were refused, and what to do instead."""
            return info("denials") or "nothing has been refused"

    return server
