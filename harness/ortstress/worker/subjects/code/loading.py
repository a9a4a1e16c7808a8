"""Importing the user's code, and importing it anew, so that even its globals are fresh."""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ortstress.protocol.replies import UsersError
from ortstress.protocol.schedules import Frame
from ortstress.protocol.wrappers import Address, Function, Wrapper
from ortstress.worker.scheduling.python.places import OUR_FOLDER, STANDARD_FOLDER, is_installed
from ortstress.worker.subjects.code.web.apps import kind_of_app


def users_traceback(error: BaseException) -> str:
    return "".join(_users_part(error).format()).strip()


def raised_at(error: BaseException) -> Frame | None:
    """The innermost frame that is not ORT's own."""
    frames = (one for one in reversed(_users_part(error).stack) if "onnxruntime_inference" not in one.filename)
    return next((Frame("", 0, one.name, f"{Path(one.filename).name}:{one.lineno}") for one in frames), None)


def _users_part(error: BaseException) -> traceback.TracebackException:
    """Without our frames and the import system's."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [one for one in report.stack if not one.filename.startswith((OUR_FOLDER, "<frozen"))]
    report.stack[:] = [one for one in report.stack if not one.filename.startswith(f"{STANDARD_FOLDER}importlib")]
    return report


@contextlib.contextmanager
def as_the_users_error(what: str) -> Iterator[None]:
    try:
        yield
    except UsersError:
        raise
    except (Exception, SystemExit) as error:
        raise UsersError(f"{what} raised an error:\n{users_traceback(error)}") from None


class UsersCode:
    def __init__(self, wrapper: Wrapper) -> None:
        #: None for a running service, of which only the samples and the test of results may be code.
        self._make = None if isinstance(wrapper.make, Address) else wrapper.make
        os.chdir(wrapper.folder)
        sys.argv = [self._make.source if self._make else ""]
        sys.path[:] = dict.fromkeys([wrapper.folder, *sys.path, *wrapper.search_path])
        self._older_modules = set(sys.modules)
        self._can_import_anew = True
        self.module = self._make and self.load(self._make)

    def load(self, function: Function) -> ModuleType:
        with as_the_users_error(f"Importing {function.source}"):
            return _import_file(Path(function.source)) if function.is_in_a_file else _import_module(function.source)

    def find(self, function: Function) -> Callable[..., Any] | None:
        module = self.module if self._make and function.source == self._make.source else self.load(function)
        found: Any = module
        for name in function.name.split("."):
            found = getattr(found, name, None)
        return found if callable(found) else None

    def forget(self) -> None:
        """Import the user's own modules again. Installed libraries keep their state until the worker ends."""
        if not self._can_import_anew or self._make is None:
            return
        own = {name: sys.modules.pop(name) for name in list(filter(self._is_own, list(sys.modules)))}
        try:
            self.module = self.load(self._make)
        except UsersError:  # Some modules can run only once, as when they register a metric or a plugin.
            sys.modules.update(own)
            self._can_import_anew = False

    def make(self, function: Function) -> Callable[..., Any]:
        make = self.find(function)
        if make is None:
            raise UsersError(f"{function.source} has no function or class {function.name}. Check the name.")
        if not kind_of_app(make) and (needed := _required_parameters(make)):
            raise UsersError(
                f"{function.name} needs {', '.join(needed)}, but ortstress calls it with no arguments. "
                "Write a function without parameters that returns what your threads call, and name that."
            )
        with as_the_users_error(f"{function.name}()"):
            made = make if kind_of_app(make) else make()
        if not callable(made):
            raise UsersError(
                f"{function.name}() returned a {type(made).__name__}, which cannot be called. "
                "Return what the threads call, such as the method `model.predict`."
            )
        wrapper: Callable[..., Any] = made
        return as_a_service(made) if (as_a_service := kind_of_app(made)) else wrapper

    def _is_own(self, name: str) -> bool:
        module = sys.modules[name]
        if name in self._older_modules or not isinstance(module, ModuleType):
            return False
        file = vars(module).get("__file__")
        if file is None:  # A folder without __init__.py, which would keep its old modules as attributes.
            file = next((f"{folder}/.py" for folder in vars(module).get("__path__", ())), "")
        is_theirs = (
            file.endswith(".py") and not is_installed(file) and not file.startswith((STANDARD_FOLDER, OUR_FOLDER))
        )
        return module is self.module or is_theirs


def _required_parameters(make: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(make, follow_wrapped=False).parameters.values()
    except ValueError:  # A class that is written in C may have no signature.
        return []
    named = (one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD))
    return [one.name for one in named if one.default is one.empty]


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UsersError(
                f"{sys.executable} has no module {name}. Check the name, run this in the project's folder, "
                "or give --python the project's interpreter."
            ) from None
        raise


def _import_file(file: Path) -> ModuleType:
    """As part of its package if it is in one, so that its relative imports work."""
    names, root = [file.stem], file.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        names, root = [root.name, *names], root.parent
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    name = ".".join(names)
    if len(names) > 1 and "." not in file.stem:
        return importlib.import_module(name.removesuffix(".__init__"))
    if getattr(sys.modules.get(name), "__file__", str(file)) != str(file) or "." in file.stem:
        name = f"users_{file.stem.replace('.', '_')}"  # As for a file of theirs that is called tokenize.py.
    if name in sys.modules:
        return sys.modules[name]
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
