"""Finding a node for each kernel of a case that the provider really runs, by the profiler's word."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ortstress.cases.kernels.surveyor import Surveyor
from ortstress.protocol.plan import CPU, SessionSpec
from ortstress.protocol.replies import Refused, Surveyed
from ortstress.runtime.supervisor import Death
from ortstress_models import TYPICAL_SIZE, BuiltModel
from ortstress_models.kernels.cases import KernelCase
from ortstress_models.kernels.nodes import Node
from ortstress_models.kernels.packing import node_name, pack
from ortstress_models.kernels.registry import Kernel, Registry

#: Several of one size show whether the outputs depend on the values, and meet both values of a parameter that varies.
_SIZES = (TYPICAL_SIZE, TYPICAL_SIZE, TYPICAL_SIZE, 0)
#: A kernel is given up on after this many candidates, or once it has drawn one complaint this often.
_MOST_TRIES, _MOST_ALIKE = 12, 5
#: The arena hands out the same bytes in each call, which would hide an output that a kernel leaves unwritten.
_NO_ARENA = {"enable_cpu_mem_arena": "False"}
_DOUBTED = "with our guess, {} on one thread; if the model is valid, give --op this case's name to report it"
#: The ORT under test may have a type or a schema that the installed onnx has never heard of.
_CANNOT_BUILD, _UNBUILT = (KeyError, ValueError), "the installed onnx package cannot build this node: {}"
_FROM_A_KERNEL = "Status Message: "
_IGNORED = "{} changes no bit of the answer here, so its routine is not taken"
_NO_EXAMPLE = "no example of this operator has a value of this type"


@dataclass
class Screened:
    #: None when the provider ran none of the nodes.
    built: BuiltModel | None = None
    ran: list[Kernel] = field(default_factory=list)
    #: The others, each with the reason.
    left_out: dict[Kernel, str] = field(default_factory=dict)
    #: The model is only the one node that crashed or hung.
    is_fatal: bool = False

    @property
    def why_none_ran(self) -> str:
        """What the provider said tells more than a type that the example lacks."""
        return min(self.left_out.values(), key=lambda reason: reason == _NO_EXAMPLE)

    def notes(self) -> list[str]:
        if self.is_fatal:
            return ["the model holds only the node that failed, so the case's other kernels were not tested"]
        by_reason = defaultdict(list)
        for kernel, reason in self.left_out.items():
            by_reason[reason].append(kernel.type_names)
        return [
            f"kernels: {'; '.join(kernel.type_names for kernel in self.ran if kernel in kernel.definition.kernels)}",
            *(f"left out: {'; '.join(names)} ({reason})" for reason, names in by_reason.items()),
        ]


def screen(case: KernelCase, registry: Registry, survey: Surveyor, sizes: Sequence[int] = _SIZES) -> Screened:
    return _Screening(case, registry, survey, sizes).run()


class _Screening:
    def __init__(self, case: KernelCase, registry: Registry, survey: Surveyor, sizes: Sequence[int]) -> None:
        self._case, self._registry, self._survey, self._sizes = case, registry, survey, sizes
        self._taken: list[Node] = []
        self._fatal: list[Node] = []
        self._complaints_of: dict[Kernel, list[str]] = defaultdict(list)
        self._reads_values = False

    def run(self) -> Screened:
        waiting: dict[Kernel, Iterator[Node]] = {
            one: itertools.islice(self._case.candidates(one), _MOST_TRIES) for one in self._case.kernels
        }
        while waiting:
            waiting = self._try_the_next_of_each(waiting)
        if not self._fatal and (ignored := self._ignored_options()):
            return Screened(left_out=dict.fromkeys(self._case.kernels, _IGNORED.format(ignored)))
        nodes = self._fatal[:1] or self._taken
        ran = [kernel for kernel in self._case.kernels if self._is_run(kernel, self._taken)]
        left_out = {one: [*self._complaints_of[one], _NO_EXAMPLE][0] for one in self._case.kernels if one not in ran}
        built = pack(self._registry, nodes, jitter=not (self._reads_values or self._fatal)) if nodes else None
        return Screened(built, ran, left_out, bool(self._fatal))

    def _ignored_options(self) -> str:
        """ORT accepts any option, and says nothing of one that a release, a provider or a processor has no use for."""
        options = self._taken[0].example.options if self._taken else {}
        if not options:
            return ""
        built = pack(self._registry, self._taken)
        plain = replace(built, options={key: value for key, value in built.options.items() if key not in options})
        replies = [self._survey(one, self._sizes) for one in (built, plain)]
        answers = [one.answers for one in replies if isinstance(one, Surveyed)]
        return ", ".join(options) if len(answers) == 2 and answers[0] == answers[1] else ""

    def _is_doubted(self, node: Node) -> bool:
        return node.example.is_guessed and not self._case.is_vouched_for

    def _is_run(self, kernel: Kernel, nodes: Sequence[Node]) -> bool:
        return any(kernel.is_run_by(node.binding) for node in nodes)

    def _try_the_next_of_each(self, waiting: dict[Kernel, Iterator[Node]]) -> dict[Kernel, Iterator[Node]]:
        """Returns the kernels that are still open."""
        proposed: dict[Node, Kernel] = {}
        still_open = {}
        for kernel, candidates in waiting.items():
            if self._is_run(kernel, self._taken):
                continue
            if self._is_run(kernel, list(proposed)):
                still_open[kernel] = candidates
            elif node := self._next(kernel, candidates):
                still_open[kernel] = candidates
                proposed.update(dict.fromkeys(node.forms(), kernel))
        for node, complaint in self._complaints(list(proposed)):
            if complaint is None:
                self._taken.append(node)
            else:
                self._complaints_of[proposed[node]].append(complaint)
                if self._complaints_of[proposed[node]].count(complaint) >= _MOST_ALIKE * len(node.forms()):
                    still_open.pop(proposed[node], None)
        return {} if self._fatal else still_open

    def _next(self, kernel: Kernel, candidates: Iterator[Node]) -> Node | None:
        try:
            return next(candidates, None)
        except _CANNOT_BUILD as error:
            self._complaints_of[kernel].append(_UNBUILT.format(error))
            return None

    def _complaints(self, nodes: list[Node]) -> list[tuple[Node, str | None]]:
        """All at once where that works, as it mostly does."""
        if not nodes:
            return []
        guessed = any(map(self._is_doubted, nodes))
        try:
            reply = self._survey_of(pack(self._registry, nodes), guessed)
        except _CANNOT_BUILD as error:
            reply = Refused(_UNBUILT.format(error))
        if isinstance(reply, Surveyed):
            self._reads_values |= len(set(reply.answers[:-1])) > 1
            return [(node, self._objection(node_name(at, node), node, reply)) for at, node in enumerate(nodes)]
        if len(nodes) > 1:
            return [one for node in nodes if not self._fatal for one in self._complaints([node])]
        if isinstance(reply, Refused):
            return [(nodes[0], _in_short(reply.message))]
        assert isinstance(reply, Death)
        if self._is_doubted(nodes[0]):
            return [(nodes[0], _DOUBTED.format(reply.failure.message))]
        self._fatal += nodes
        return [(nodes[0], reply.failure.message)]

    def _survey_of(self, built: BuiltModel, guessed: bool) -> Surveyed | Refused | Death:
        """A provider that compiles may not check its inputs, so the CPU's kernel says whether a guess is valid."""
        reply = self._survey(built, self._sizes, **(_NO_ARENA if guessed else {}))
        if guessed and self._registry.is_assumed and isinstance(reply, Surveyed):
            on_cpu = replace(self._survey, session=SessionSpec(self._survey.session.model))(built, self._sizes)
            if isinstance(on_cpu, Refused) and _FROM_A_KERNEL in on_cpu.message:
                return on_cpu
        return reply

    def _objection(self, name: str, node: Node, reply: Surveyed) -> str | None:
        if self._is_doubted(node) and any(output.startswith(f"{name}.") for output in reply.unsteady):
            return _DOUBTED.format("an output does not repeat")
        provider, ran = self._survey.session.provider, next((one for one in reply.nodes if one.name == name), None)
        if ran is None:
            # A provider that compiles gives the nodes new names, and the CPU would have shown this one's.
            compiled = (
                provider != CPU and self._registry.is_assumed and any(one.provider == provider for one in reply.nodes)
            )
            return None if compiled else "ORT removes or replaces the node"
        if ran.provider != provider:
            return f"it is left to {ran.provider}"
        is_half = any(one == "tensor(float16)" for one in (*node.input_types[:1], *node.output_types))
        if is_half and ran.types and "float16" not in ran.types:
            return "ORT runs the float kernel between two Casts instead"
        return None


def _in_short(message: str) -> str:
    """Without the parts that differ between kernels which fail for one reason."""
    text = message.rpartition(_FROM_A_KERNEL)[2].rpartition(" failed:")[2].rpartition(" was false. ")[2]
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |This is an invalid model\. |\S*/\S+\.(cc|h):\d+ ", "", text)
    text = re.sub(r"^\w+\.(cc|h):\d+ \S+ |\s*\([A-Z]\w+\d+\w*[.\w]*\)|\"[A-Z]\w+\d+_[.\w]*\"", "", text)
    return " ".join(text.split())[:300] or " ".join(message.split())[-300:]
