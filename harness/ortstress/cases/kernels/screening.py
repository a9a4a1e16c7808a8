"""Finding a node for each kernel of a case that the provider really runs, by the profiler's word."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ortstress.cases.kernels.surveyor import Surveyor
from ortstress.protocol.plan import CPU, SessionSpec
from ortstress.protocol.replies import Refused, Surveyed
from ortstress.runtime.supervisor import Death
from ortstress_models import SIZES, TYPICAL_SIZE, BuiltModel
from ortstress_models.kernels.cases import KernelCase
from ortstress_models.kernels.edges import EDGE_SIZE
from ortstress_models.kernels.example import Example
from ortstress_models.kernels.nodes import Node, nodes_for
from ortstress_models.kernels.packing import node_name, pack
from ortstress_models.kernels.refusals import mended
from ortstress_models.kernels.registry import Kernel, Registry

#: Several of one size show whether the outputs depend on the values, and meet both values of a parameter that varies.
_SIZES = (TYPICAL_SIZE, TYPICAL_SIZE, TYPICAL_SIZE, 0)
#: The first feed is the one that is sent again, to see whether its answer repeats.
_SIZES_FOR_PARTS = (EDGE_SIZE, TYPICAL_SIZE, TYPICAL_SIZE, TYPICAL_SIZE)
#: There are many parts, so each gets few candidates.
_MOST_TRIES_FOR_A_PART = 3
#: A kernel is given up on after this many candidates, or once it has drawn one complaint this often.
_MOST_TRIES, _MOST_ALIKE = 12, 5
#: The arena hands out the same bytes in each call, which would hide an output that a kernel leaves unwritten.
_NO_ARENA = {"enable_cpu_mem_arena": "False"}
_OTHER_FILLING = 0x33
#: A read past a block's end meets its neighbour, so it varies only where other sizes have left the arena in pieces.
_SIZES_IN_THE_ARENA = ((SIZES - 1, 0, TYPICAL_SIZE, SIZES - 2), (TYPICAL_SIZE, SIZES - 1, 0), (0, SIZES - 1, 1))
_DOUBTED = "with our guess, {} on one thread"
_HOW_TO_VOUCH = "; if the model is valid, give --op this case's name to report it"
#: The ORT under test may have a type or a schema that the installed onnx has never heard of.
_CANNOT_BUILD, _UNBUILT = (KeyError, ValueError), "the installed onnx package cannot build this node: {}"
_FROM_A_KERNEL = "Status Message: "
_IGNORED = "{} changes no bit of the answer here, so its routine is not taken"
_NO_PARTS = "no edge of this operator's examples is known to be valid"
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
    #: What else the reader should know of its nodes.
    remarks: list[str] = field(default_factory=list)

    @property
    def why_none_ran(self) -> str:
        """What the provider said tells more than a type that the example lacks."""
        return min(self.left_out.values(), key=lambda reason: reason == _NO_EXAMPLE)

    def notes(self) -> list[str]:
        if self.is_fatal:
            return ["the model holds only the node that failed, so the case's others were not tested", *self.remarks]
        ran = [kernel.type_names for kernel in self.ran if kernel in kernel.definition.kernels]
        by_reason = defaultdict(list)
        for kernel, reason in self.left_out.items():
            by_reason[reason].append(kernel.type_names)
        return [
            *([f"kernels: {'; '.join(ran)}"] if ran else []),
            *self.remarks,
            *(f"left out: {'; '.join(names)} ({reason})" for reason, names in by_reason.items()),
        ]


def screen(case: KernelCase, registry: Registry, survey: Surveyor, sizes: Sequence[int] = _SIZES) -> Screened:
    if case.parts:
        return _screen_parts(case, case.parts(), registry, survey)
    return _Screening(case, registry, survey, sizes).run()


def _screen_parts(case: KernelCase, parts: Iterable[KernelCase], registry: Registry, survey: Surveyor) -> Screened:
    """Naming the case vouches for none of its parts, as nobody can mean them all."""
    nodes: list[Node] = []
    remarks, left_out, reads_values = [], defaultdict(list), False
    for part in parts:
        screening = _Screening(part, registry, survey, _SIZES_FOR_PARTS, is_a_part=True)
        screening.try_candidates()
        if screening.fatal:
            return Screened(pack(registry, screening.fatal[:1]), is_fatal=True, remarks=[f"it is {part.name}"])
        if any(_are_changed_alike(one.example, other.example) for one in screening.taken[:1] for other in nodes):
            continue
        if screening.taken:
            name = node_name(len(nodes), screening.taken[0])
            remarks.append(", ".join([f"{name}: {part.name}", *screening.taken[0].example.demanded]))
            nodes += screening.taken
            reads_values |= screening.reads_values
        else:
            left_out[screening.reason_against(part.kernels[0])].append(part.name)
    if not nodes:
        return Screened(left_out=dict.fromkeys(case.kernels, next(iter(left_out), _NO_PARTS)))
    remarks += [f"left out: {'; '.join(names)} ({reason})" for reason, names in left_out.items()]
    return Screened(pack(registry, nodes, jitter=not reads_values), remarks=remarks)


def _are_changed_alike(one: Example, other: Example) -> bool:
    """Refusals can lead from two pairs to the same node."""
    return bool(one.settled) and one.settled == other.settled and one.attributes == other.attributes


class _Screening:
    def __init__(
        self, case: KernelCase, registry: Registry, survey: Surveyor, sizes: Sequence[int], *, is_a_part: bool = False
    ) -> None:
        self._case, self._registry, self._survey, self._sizes = case, registry, survey, sizes
        self._most_tries = _MOST_TRIES_FOR_A_PART if is_a_part else _MOST_TRIES
        self._doubted = _DOUBTED if is_a_part else _DOUBTED + _HOW_TO_VOUCH
        self.taken: list[Node] = []
        self.fatal: list[Node] = []
        self._complaints_of: dict[Kernel, list[str]] = defaultdict(list)
        #: What a refusal has led to. It goes before the kernel's other candidates.
        self._mended: dict[Kernel, Iterator[Node]] = {}
        self._refusals: dict[Node, str] = {}
        self.reads_values = False

    def try_candidates(self) -> None:
        waiting: dict[Kernel, Iterator[Node]] = {
            one: itertools.islice(self._case.candidates(one), self._most_tries) for one in self._case.kernels
        }
        while waiting:
            waiting = self._try_the_next_of_each(waiting)

    def reason_against(self, kernel: Kernel) -> str:
        return [*self._complaints_of[kernel], _NO_EXAMPLE][0]

    def run(self) -> Screened:
        self.try_candidates()
        if not self.fatal and (ignored := self._ignored_options()):
            return Screened(left_out=dict.fromkeys(self._case.kernels, _IGNORED.format(ignored)))
        nodes = self.fatal[:1] or self.taken
        ran = [kernel for kernel in self._case.kernels if self._is_run(kernel, self.taken)]
        left_out = {one: self.reason_against(one) for one in self._case.kernels if one not in ran}
        built = pack(self._registry, nodes, jitter=not (self.reads_values or self.fatal)) if nodes else None
        demanded = ", ".join(dict.fromkeys(one for node in nodes for one in node.example.demanded))
        remarks = [f"ORT's refusals led to {demanded}"] if demanded else []
        return Screened(built, ran, left_out, bool(self.fatal), remarks)

    def _ignored_options(self) -> str:
        """ORT accepts any option, and says nothing of one that a release, a provider or a processor has no use for."""
        options = self.taken[0].example.options if self.taken else {}
        if not options:
            return ""
        built = pack(self._registry, self.taken)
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
            if self._is_run(kernel, self.taken):
                continue
            if self._is_run(kernel, list(proposed)):
                still_open[kernel] = candidates
            elif node := self._next(kernel, candidates):
                still_open[kernel] = candidates
                proposed.update(dict.fromkeys(node.forms(), kernel))
        for node, complaint in self._complaints(list(proposed)):
            if complaint is None:
                self.taken.append(node)
                continue
            refusal = self._refusals.get(node) if node.example.is_guessed else None
            if refusal and (example := mended(node.example, node.schema, refusal)):
                self._mended[proposed[node]] = itertools.islice(nodes_for(proposed[node], example), 1)
            if not node.example.demanded:
                self._complaints_of[proposed[node]].append(complaint)
                if self._complaints_of[proposed[node]].count(complaint) >= _MOST_ALIKE * len(node.forms()):
                    still_open.pop(proposed[node], None)
        return {} if self.fatal else still_open

    def _next(self, kernel: Kernel, candidates: Iterator[Node]) -> Node | None:
        try:
            return next(itertools.chain(self._mended.pop(kernel, ()), candidates), None)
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
            typical = {one for one, size in zip(reply.answers, self._sizes, strict=True) if size == TYPICAL_SIZE}
            self.reads_values |= len(typical) > 1
            return [(node, self._objection(node_name(at, node), node, reply)) for at, node in enumerate(nodes)]
        if len(nodes) > 1:
            return [one for node in nodes if not self.fatal for one in self._complaints([node])]
        if isinstance(reply, Refused):
            self._refusals[nodes[0]] = _in_short(reply.message)
            return [(nodes[0], self._refusals[nodes[0]])]
        assert isinstance(reply, Death)
        if self._is_doubted(nodes[0]):
            return [(nodes[0], self._doubted.format(reply.failure.message))]
        self.fatal += nodes
        return [(nodes[0], reply.failure.message)]

    def _survey_of(self, built: BuiltModel, guessed: bool) -> Surveyed | Refused | Death:
        """A provider that compiles may not check its inputs, so the CPU's kernel says whether a guess is valid."""
        reply = self._survey(built, self._sizes, **(_NO_ARENA if guessed else {}))
        if guessed and self._registry.is_assumed and isinstance(reply, Surveyed):
            on_cpu = replace(self._survey, session=SessionSpec(self._survey.session.model))(built, self._sizes)
            if isinstance(on_cpu, Refused) and _FROM_A_KERNEL in on_cpu.message:
                return on_cpu
        return reply

    def _reads_only_what_it_wrote(self, node: Node) -> bool:
        """In the arena, a block that was freed too early keeps its contents, and one never written shows the filling.

        No input excuses the first, so such a node stays although its answers vary without the arena.
        """
        built, answers = pack(self._registry, [node]), set()
        for survey in (self._survey, replace(self._survey, filling=_OTHER_FILLING)):
            for sizes in _SIZES_IN_THE_ARENA:
                reply = survey(built, sizes)
                if not isinstance(reply, Surveyed) or reply.unsteady:
                    return False
                answers.add(reply.answers)
        return len(answers) == len(_SIZES_IN_THE_ARENA)

    def _objection(self, name: str, node: Node, reply: Surveyed) -> str | None:
        is_unsteady = any(output.startswith(f"{name}.") for output in reply.unsteady)
        if self._is_doubted(node) and is_unsteady and not self._reads_only_what_it_wrote(node):
            return self._doubted.format("an output does not repeat")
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
