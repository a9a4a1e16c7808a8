"""``--compare``: the user's own test of two results."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

from ortstress.protocol.replies import UsersError
from ortstress.protocol.requests import PICKLE_PROTOCOL
from ortstress.protocol.wrappers import Function
from ortstress.worker.subjects.code.answers import Answer
from ortstress.worker.subjects.code.loading import UsersCode, as_the_users_error


class WholeAnswer(dict[str, Any]):
    """With a copy of the result itself. It is pickled, as the classes in it are imported anew for each object."""

    pickled = b""
    problem = ""


def with_result(answer: Answer, result: object) -> Answer:
    whole = WholeAnswer(answer)
    try:
        whole.pickled = pickle.dumps(result, PICKLE_PROTOCOL)
    except Exception as error:
        whole.problem = str(error)
    return whole


class OwnTest:
    def __init__(self, code: UsersCode, function: Function) -> None:
        self._code, self._function = code, function
        self._same: Callable[..., Any]
        self.find_anew()

    def find_anew(self) -> None:
        if (found := self._code.find(self._function)) is None:
            raise UsersError(
                f"--compare: {self._function.source} has no function {self._function.name}. Check the name."
            )
        self._same = found

    def accepts(self, expected: Answer, seen: Answer) -> bool:
        """Results that it raises on, as numpy does on unequal shapes, are not the same."""
        try:
            return bool(self._ask(expected, seen))
        except Exception:
            return False

    def check(self, answer: Answer) -> None:
        """A test that refuses a result's own copy would make a race of any difference."""
        assert isinstance(answer, WholeAnswer)
        name = f"--compare: {self._function.name}(expected, got)"
        if answer.problem:
            raise UsersError(
                f"{name} takes copies, and a result cannot be copied ({answer.problem}). Return plain data."
            )
        with as_the_users_error(f"{name}, given two copies of one result,"):
            is_same = bool(said := self._ask(answer, answer))
        if not is_same:
            raise UsersError(f"{name} returned {said!r} for two copies of one result. Let it return True for those.")

    def _ask(self, expected: Any, seen: Any) -> Any:
        return self._same(pickle.loads(expected.pickled), pickle.loads(seen.pickled))
