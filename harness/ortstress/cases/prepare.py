"""From a target to a case: load the model on the provider, and settle its inputs."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from ortstress.cases.case import NO_PORTS, Case
from ortstress.cases.custom_ops import custom_op_files, custom_ops_problem
from ortstress.cases.graphs.boundary import cast_at_boundary, expose
from ortstress.cases.graphs.files import read_model, stage
from ortstress.cases.graphs.hints import Hints, read_hints
from ortstress.cases.graphs.randomness import find_randomness, random_operators_in_ort_format
from ortstress.cases.inputs.dimensions import parse_shapes
from ortstress.cases.inputs.guess_search import GuessSearch
from ortstress.cases.inputs.guess_space import GuessSpace
from ortstress.cases.inputs.pool import Allowance, Pool
from ortstress.cases.inputs.readers import read_samples
from ortstress.cases.inputs.room import check_room_for
from ortstress.cases.inputs.sampled import sampled_pool
from ortstress.cases.inputs.synthetic import catalogue_pool, kernel_pool
from ortstress.cases.inputs.trial import FeedTester
from ortstress.cases.kernels.screening import screen
from ortstress.cases.kernels.selection import surveyor_for
from ortstress.cases.kernels.surveyor import Surveyor
from ortstress.cases.targets import KernelSource, Target
from ortstress.config.providers import Provider
from ortstress.errors import SetupError, UnsupportedError, did_you_mean
from ortstress.judge.memory import is_out_of_memory, ran_out_of_memory
from ortstress.protocol.evidence import Failure
from ortstress.protocol.plan import CPU, Feeds, SessionSpec
from ortstress.protocol.replies import Installation, Refused, Signature
from ortstress.protocol.requests import Describe
from ortstress.runtime.options import fixes_a_dimension
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.simulation.folder import on_own_device
from ortstress.runtime.supervisor import Death
from ortstress_models import BuiltModel, Entry

#: ORT's words for a model that is sound, but beyond this release or provider.
_BEYOND_THIS_ORT = re.compile(
    r"NOT_IMPLEMENTED|Unsupported model IR version|only \*guarantees\* support|ORT format model version"
    r"|com\.microsoft\S* is not a registered"
)


class LoadFailedError(Exception):
    """Loading the model crashed or hung, or memory ran out before any call was answered."""

    def __init__(self, failure: Failure, case: Case) -> None:
        self.failure, self.case = replace(failure, in_golden_runs=True), case


@dataclass
class _Model:
    path: Path
    hints: Hints = field(default_factory=Hints)
    built: BuiltModel | None = None
    #: A copy whose outputs include the indices of its scatters.
    showing_indices: Path | None = None
    disk_bytes: int = 0
    #: None when every output may be.
    random_outputs: tuple[str, ...] | None = ()
    notes: list[str] = field(default_factory=list)


def prepare(
    workers: WorkerPool,
    installation: Installation,
    target: Target,
    provider: Provider,
    options: Mapping[str, str],
    seconds: float,
) -> Case:
    settings, folder = target.settings, workers.new_folder()
    if isinstance(target.source, Path):
        model = _from_file(target.source, folder, options)
    else:
        if isinstance(target.source, KernelSource):
            built, notes = _screened(target.source, surveyor_for(workers, provider, settings))
        else:
            assert isinstance(target.source, Entry)
            built, notes = target.source.build(settings.seed), []
        model, options = _Model(folder / "model.onnx", built=built, notes=notes), {**built.options, **options}
        model.path.write_bytes(built.model.SerializeToString())
        model.random_outputs = find_randomness(built.model).outputs
    session = provider.session(str(model.path), options, settings.ep_option if provider.ort_name != CPU else {})
    session = replace(session, custom_ops=custom_op_files(settings.custom_ops, workers.scratch))
    session = on_own_device(session, installation)
    subject = model.built.subject if model.built else ()
    case = Case(target.name, provider, session, Feeds((), ()), NO_PORTS, folder, installation, subject)
    case = replace(case, synthetic=model.built is not None, is_of_kernels=isinstance(target.source, KernelSource))

    serial, resident = _for_trials(session), workers.resident_bytes()
    signature = _describe(workers, serial, target, case)
    session_bytes = max(model.disk_bytes, workers.resident_bytes() - resident)
    in_place = dict(model.built.in_place) if model.built else _checked_in_place(settings.in_place, signature)
    if in_place and installation.is_bare:
        raise UnsupportedError("writing a cache in place needs ORT's Python binding, and this is a bare C library")
    outputs = [port.name for port in signature.outputs]
    random_outputs = tuple(outputs) if model.random_outputs is None else model.random_outputs
    compared = [at for at, name in enumerate(outputs) if name not in random_outputs]
    checking = replace(serial, model=str(model.showing_indices or model.path))
    trial = FeedTester(workers, checking, in_place, compared, model.hints.scatter_indices)
    try:
        # An environment that --ort made lacks the user's packages.
        python = None if workers.runtime.isolated else workers.runtime.python
        pool = _pool(target, model, signature, trial, Allowance(settings.threads, seconds), python)
    except (SetupError, UnsupportedError):
        for one in trial.rejected:
            failure = one.outcome.failure if isinstance(one.outcome, Death) else Failure("error", one.complaint)
            if ran_out_of_memory(failure):
                raise LoadFailedError(failure, case) from None
        raise
    if trial.rejected:
        workers.discard_workers()  # What the model rejected may have left damage.

    if random_outputs:
        named = ", ".join(outputs[at] for at in compared) or "nothing"
        model.notes.append(f"random, so checked only for type: {', '.join(random_outputs)}; compared: {named}")
    by_feed = [dict(tried.shapes) for tried in sorted((*pool.values, *pool.shapes), key=lambda tried: tried.elements)]
    shapes = {name: [one.get(name) or () for one in by_feed] for name in by_feed[0]}
    return replace(
        case,
        session=_with_our_options(workers, session, provider.options_for(shapes, folder), provider.optional),
        feeds=replace(pool.as_feeds(), in_place=in_place, random_outputs=random_outputs),
        signature=signature,
        session_bytes=session_bytes,
        hints=None if model.built else model.hints,
        samples=pool.samples,
        undefined=pool.undefined,
        inputs=pool.descriptions,
        notes=(*model.notes, *pool.notes),
    )


def _with_our_options(
    workers: WorkerPool, session: SessionSpec, ours: Mapping[str, str], optional: Collection[str]
) -> SessionSpec:
    full = replace(session, provider_options={**ours, **session.provider_options})
    if ours.keys().isdisjoint(optional) or isinstance(workers.ask(Describe(full.unarranged())), Signature):
        return full
    needed = {key: value for key, value in ours.items() if key not in optional}
    return replace(session, provider_options={**needed, **session.provider_options})


def _screened(source: KernelSource, survey: Surveyor) -> tuple[BuiltModel, list[str]]:
    screened = screen(source.case, source.registry, survey)
    if screened.built is None:
        raise UnsupportedError(screened.why_none_ran)
    return screened.built, screened.notes()


def _for_trials(session: SessionSpec) -> SessionSpec:
    """TensorRT would build an engine for every shape that is tried, so its helper finds out what the model takes."""
    if session.helpers:
        device = {key: value for key, value in session.provider_options.items() if key == "device_id"}
        session = replace(session, provider=session.helpers[0], provider_options=device, helpers=())
    return session.without_ort_threads().unarranged()


def _from_file(path: Path, folder: Path, options: Mapping[str, str]) -> _Model:
    file = read_model(path)
    prepared = _Model(file.path, disk_bytes=file.total_bytes)
    if file.model is None:
        prepared.path = stage(file, folder)  # ORT tells the format by the file's name.
        prepared.random_outputs = None if random_operators_in_ort_format(file.path.read_bytes()) else ()
        return prepared
    _check_fixed_dimensions(file.model, options)
    prepared.hints = read_hints(file.model)
    randomness, nodes = find_randomness(file.model), len(file.model.graph.node)
    prepared.random_outputs = randomness.outputs
    expose(file.model, randomness.frontier)
    widened = cast_at_boundary(file.model)
    if widened:
        prepared.notes.append(f"numpy has no type for {', '.join(widened)}, so a Cast carries each in a wider one")
    if randomness.outputs:
        exposed = "; the values that feed the random part were made outputs" if randomness.frontier else ""
        prepared.notes.append(
            f"the model has {', '.join(randomness.operators)}, so a wrong value in {randomness.nodes:,} of its "
            f"{nodes:,} nodes cannot show{exposed}"
        )
    if widened or randomness.frontier:
        prepared.path = stage(file, folder, file.model)
    elif any(one.is_symlink() or not one.is_relative_to(file.path.parent) for one in file.external.values()):
        prepared.path = stage(file, folder)
    if indices := prepared.hints.scatter_indices:
        expose(file.model, [name for name in indices if name not in {value.name for value in file.model.graph.output}])
        (folder / "indices").mkdir()
        prepared.showing_indices = stage(file, folder / "indices", file.model)
    return prepared


def _check_fixed_dimensions(model: onnx.ModelProto, options: Mapping[str, str]) -> None:
    dims = [dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim]
    known = sorted(
        {f"free_dimension.{dim.dim_param}" for dim in dims if dim.dim_param}
        | {f"free_dimension_denotation.{dim.denotation}" for dim in dims if dim.denotation}
    )
    for key in options:
        if fixes_a_dimension(key) and key not in known:
            raise SetupError(
                f"--option {key}: no input has that dimension, and ORT would ignore it.{did_you_mean(key, known)} "
                f"This model has: {', '.join(known) or 'none'}."
            )


def _describe(workers: WorkerPool, session: SessionSpec, target: Target, case: Case) -> Signature:
    trusted = workers.has_only_served(session.model)
    reply = workers.ask(Describe(session))
    if isinstance(reply, Death) and not trusted:
        reply = workers.ask(Describe(session))
    if isinstance(reply, Death):
        raise LoadFailedError(reply.failure, case)
    if not isinstance(reply, Refused):
        return reply
    if is_out_of_memory(reply.message):
        raise LoadFailedError(Failure("error", reply.message), case)
    message = reply.message.replace(session.model, target.name).strip()
    if problem := custom_ops_problem(session.custom_ops, message):
        raise problem
    if not isinstance(target.source, Path) or _BEYOND_THIS_ORT.search(message):
        newer = (
            " A newer release (--ort latest), or an older opset, may run it." if "version" in message.lower() else ""
        )
        raise UnsupportedError(message + newer)
    if unknown := re.search(r"(\S+?)(?:\(-?\d+\))? is not a registered function/op", message):
        raise SetupError(
            f"{target.source} uses the operator {unknown[1]}, which ORT does not have. "
            "Give the library that registers it with --custom-ops."
        )
    if session.provider != CPU and not re.search(r"INVALID_(GRAPH|PROTOBUF)", message):
        raise UnsupportedError(message)
    raise SetupError(f"ORT cannot load {target.source}. Check the options, or export it again. ORT said: {message}")


def _checked_in_place(pairs: Mapping[str, str], signature: Signature) -> dict[str, str]:
    inputs, outputs = ({port.name: port for port in ports} for ports in (signature.inputs, signature.outputs))
    for output, source in pairs.items():
        for name, known, side in ((output, outputs, "output"), (source, inputs, "input")):
            if name not in known:
                raise SetupError(
                    f"--in-place {output}={source}: the model has no {side} {name!r}.{did_you_mean(name, known)} "
                    f"Write OUTPUT=INPUT; its {side}s are: {', '.join(known)}."
                )
        if outputs[output].type != inputs[source].type or list(pairs.values()).count(source) > 1:
            raise SetupError(f"--in-place {output}={source}: give each output an input of its own, of the same type.")
    return dict(pairs)


def _pool(
    target: Target, model: _Model, signature: Signature, trial: FeedTester, allowance: Allowance, python: Path | None
) -> Pool:
    settings = target.settings
    rng = np.random.default_rng(settings.seed)
    if model.built and isinstance(target.source, KernelSource):
        return kernel_pool(model.built, trial, rng)
    if model.built:
        return catalogue_pool(model.built, trial, allowance, rng)
    if settings.inputs is not None:
        samples = read_samples(settings.inputs, signature, python)
        return sampled_pool(samples, signature, model.hints, trial, allowance, rng)
    given = parse_shapes(settings.shape, signature.inputs)
    check_room_for(given, signature.inputs, settings.threads)
    ports = [
        port if port.dims or port.name in given else replace(port, dims=model.hints.dims.get(port.name, ()))
        for port in signature.inputs
    ]
    return GuessSearch(
        GuessSpace(ports, model.hints, given, rng, in_place=bool(trial.in_place)), trial, allowance
    ).pool()
