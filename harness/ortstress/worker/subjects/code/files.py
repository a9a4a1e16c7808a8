"""The files that first calls create, such as a cache. They outlive the object, and would hide later cold starts."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ortstress.protocol.wrappers import Notebook
from ortstress.worker.ort.hooks import Listener
from ortstress.worker.ort.own_faults import contained

#: In place of a folder's descriptor, where a path starts from the current folder.
_NO_FOLDER = -1


class FileWatch(Listener):
    """It notes only paths at which there was nothing, and only where what comes there is new."""

    def __init__(self, notebook: Notebook, save: Callable[[], None], our_folder: Path) -> None:
        self._notebook, self._save, self._our_folder = notebook, save, our_folder.resolve()
        self._is_on = self._is_hooked = False
        #: A call has opened a connection, so its files may be downloads.
        self.has_connected = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if not self._is_hooked:  # A hook is for good, and slows every call a little, so most workers never get it.
            sys.addaudithook(self._audit)
        self._is_on = self._is_hooked = True
        try:
            yield
        finally:
            self._is_on = False

    def opening(self, options: Any) -> None:
        """ORT writes this one itself, where Python's audit does not see it."""
        if self._is_on and (optimised := getattr(options, "optimized_model_filepath", "")):
            self._creating(optimised)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_on or event not in ("open", "os.mkdir", "os.rename", "socket.connect"):
            return
        with contained("watching for new files"):
            if event == "socket.connect":
                self.has_connected = True
            elif event == "os.rename":
                self._renaming(*arguments)
            elif arguments[2] == _NO_FOLDER if event == "os.mkdir" else _may_create(arguments[2]):
                self._creating(arguments[0])

    def _renaming(self, source: Any, destination: Any, *folders: int) -> None:
        """What is moved from among the user's own files stays theirs."""
        if set(folders) != {_NO_FOLDER}:
            return
        old, new, created = _place(source), _place(destination), self._notebook.created_files
        if old in created and not os.path.lexists(new):
            inside = (one for one in created if f"{one}{os.sep}".startswith(f"{old}{os.sep}"))
            self._note((*created, *(new + one[len(old) :] for one in inside)))
        elif old not in created and new in created:
            self._note(tuple(one for one in created if one != new))

    def _creating(self, path: Any) -> None:
        if isinstance(path, int) or os.path.lexists(path):
            return
        place = Path(_place(path))
        if "__pycache__" not in place.parts and self._our_folder not in place.parents:
            self._note((*self._notebook.created_files, str(place)))

    def _note(self, paths: tuple[str, ...]) -> None:
        """Before the file is there, as the worker may not survive the call."""
        self._notebook.created_files = tuple(dict.fromkeys(paths))
        self._save()


def _may_create(flags: int) -> bool:
    """What is appended to is a log or a journal, and worth keeping."""
    return bool(flags & os.O_CREAT and not flags & os.O_APPEND)


def _place(path: Any) -> str:
    """A link stands for itself, and not for what it points to."""
    folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100 - it also takes out "..".
    return str(Path(os.path.realpath(folder), name))
