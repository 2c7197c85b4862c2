"""`Repo`: every job of the API on one object."""

from repofs.api.documents import SharedDocuments
from repofs.api.history import History
from repofs.api.proofs import Proofs
from repofs.api.records import Records
from repofs.api.running import Running
from repofs.api.start import Start
from repofs.api.tasks import Tasks
from repofs.api.views import Views


class Repo(Start, Records, Proofs, Running, SharedDocuments, Tasks, History, Views):
    """A git working tree and its policy. Safe to share between threads."""
