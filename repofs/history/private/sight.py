"""One agent's rights over paths that come from git, which lists thousands at a time."""

from repofs.history.private.listing import GITLINK, File
from repofs.policy import Agent, Level, Place


class Sight:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._folders: dict[str, Place | None] = {"": agent.root}

    def place(self, path: str) -> Place | None:
        """None below a hidden folder."""
        folder, _, name = path.rpartition("/")
        above = self._folder(folder)
        return above and above.child(name)

    def _folder(self, path: str) -> Place | None:
        if path not in self._folders:
            for above in self._unknown_folders(path):
                place = self.place(above)
                self._folders[above] = place if place and place.folder > Level.HIDDEN else None
        return self._folders[path]

    def _unknown_folders(self, path: str) -> list[str]:
        unknown = []
        while path not in self._folders:
            unknown.append(path)
            path = path.rpartition("/")[0]
        return unknown[::-1]

    def level(self, path: str, is_folder: bool = False) -> Level:
        place = self.place(path)
        if place is None:
            return Level.HIDDEN
        return place.folder if is_folder else place.file

    def hides(self, path: str, file: File) -> bool:
        return self.level(path, file.mode == GITLINK) == Level.HIDDEN
