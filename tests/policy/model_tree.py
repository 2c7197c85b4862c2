"""What each operation does to a tree under the plain model's levels.

Each method changes `files` and returns the result, or raises `Fails` with the errors that would be
right: where several causes apply, any of them will do.
"""

from errno import EACCES, EEXIST, EINVAL, EISDIR, ENOENT, ENOTDIR, ENOTEMPTY, EXDEV

from tests.policy.model import APPEND, WRITE

FOLDER = None


class Fails(Exception):
    pass


class ModelView:
    def __init__(self, files, agent):
        self.files = files  # path -> bytes, or FOLDER; shared by all views of a tree
        self.agent = agent

    def _is_folder(self, path):
        return not path or self.files[path] is FOLDER

    def _level(self, path):
        return self.agent.level(path, self._is_folder(path))

    def _sees(self, path):
        return not path or (path in self.files and self._level(path))

    def _below(self, folder):
        return [path for path in self.files if path.startswith(f"{folder}/")]

    def _enter(self, folder):
        self._find(folder)
        if not self._is_folder(folder):
            raise Fails(ENOTDIR)

    def _find(self, path):
        if path:
            self._enter(path.rpartition("/")[0])
        if not self._sees(path):
            raise Fails(ENOENT)

    def _file(self, path, level):
        self._find(path)
        if self._is_folder(path):
            raise Fails(EISDIR, *[EACCES] * (self._level(path) < level))
        if self._level(path) < level:
            raise Fails(EACCES)

    def _add(self, path, content, allowed):
        self._enter(path.rpartition("/")[0])
        if self._sees(path):
            raise Fails(EEXIST)
        if path in self.files or not allowed:
            raise Fails(EACCES)
        self.files[path] = content

    def stat(self, path):
        self._find(path)
        return FOLDER if self._is_folder(path) else len(self.files[path])

    def list(self, path):
        self._enter(path)
        inside = (own for own in self.files if own.rpartition("/")[0] == path)
        return sorted(own.rpartition("/")[2] for own in inside if self._sees(own))

    def read(self, path):
        self._file(path, 0)
        return self.files[path]

    def create(self, path, text):
        self._add(path, text, self.agent.level(path) >= APPEND)

    def mkdir(self, path):
        self._add(path, FOLDER, self.agent.may_make_folder(path))

    def append(self, path, text):
        self._file(path, APPEND)
        self.files[path] += text

    def overwrite(self, path, text):
        self._file(path, WRITE)
        self.files[path] = text

    def patch(self, path, text):
        self._file(path, WRITE)
        self.files[path] = text + self.files[path][len(text) :]

    def truncate(self, path):
        self._file(path, WRITE)
        self.files[path] = self.files[path][:-1] or self.files[path] + b"\0"

    def unlink(self, path):
        self._file(path, WRITE)
        del self.files[path]

    def rmdir(self, path):
        self._enter(path)
        causes = [EACCES] * (self._level(path) < WRITE) + [ENOTEMPTY] * bool(self._below(path))
        if causes:
            raise Fails(*causes)
        del self.files[path]

    def rename(self, old, new):
        causes = []
        for check, path in ((self._find, old), (self._enter, new.rpartition("/")[0])):
            try:
                check(path)
            except Fails as failure:
                causes += failure.args
        if causes:
            raise Fails(*causes)
        if old == new:
            return
        moves = {path: new + path[len(old) :] for path in (old, *self._below(old))}
        if causes := [*self._clashes(old, new), *self._refusals(old, moves)]:
            raise Fails(*causes)
        self.files.update({moves[path]: self.files.pop(path) for path in moves})

    def _clashes(self, old, new):
        if new.startswith(f"{old}/"):
            yield EINVAL
        if new in self.files:
            if self._level(new) < WRITE:
                yield EACCES
            if self._below(new):
                yield ENOTEMPTY
            if self._is_folder(old) != self._is_folder(new):
                yield EISDIR if self._is_folder(new) else ENOTDIR

    def _refusals(self, old, moves):
        for path, target in moves.items():
            is_mail = not self._is_folder(old) and target not in self.files
            needed = APPEND if is_mail else WRITE
            if (
                self._level(path) < WRITE
                or self.agent.level(target, self._is_folder(path)) < needed
            ):
                yield from (EACCES, EXDEV)
