"""Checking ``--option`` and ``--ep-option``, since ORT ignores a key that it does not know."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ortstress.config.providers import Provider
from ortstress.config.simulation import check_hardware
from ortstress.errors import SetupError, did_you_mean
from ortstress.protocol.plan import CPU
from ortstress.protocol.replies import Installation
from ortstress.protocol.requests import FindKeys
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death

#: ``free_dimension.NAME=N`` fixes a dimension by its name. The values are methods of ``SessionOptions``.
FREE_DIMENSION_METHODS = {
    "free_dimension": "add_free_dimension_override_by_name",
    "free_dimension_denotation": "add_free_dimension_override_by_denotation",
}
_BOOLEANS = {"1": "True", "true": "True", "on": "True", "0": "False", "false": "False", "off": "False"}
_CHOICES = {
    "graph_optimization_level": {
        **dict.fromkeys(("0", "none", "disable", "disable_all"), "ORT_DISABLE_ALL"),
        **dict.fromkeys(("1", "basic", "enable_basic"), "ORT_ENABLE_BASIC"),
        **dict.fromkeys(("2", "extended", "enable_extended"), "ORT_ENABLE_EXTENDED"),
        **dict.fromkeys(("3", "layout", "enable_layout"), "ORT_ENABLE_LAYOUT"),
        **dict.fromkeys(("99", "all", "enable_all"), "ORT_ENABLE_ALL"),
    },
    "execution_mode": {
        **dict.fromkeys(("0", "sequential"), "ORT_SEQUENTIAL"),
        **dict.fromkeys(("1", "parallel"), "ORT_PARALLEL"),
    },
    "execution_order": {name.lower(): name for name in ("DEFAULT", "PRIORITY_BASED", "MEMORY_EFFICIENT")},
}
_ENUM_CLASSES = {
    "graph_optimization_level": "GraphOptimizationLevel",
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
}
_MOST_ORT_THREADS, _LARGEST_DIMENSION = 1024, 1 << 24
_OURS = ("enable_profiling", "profile_file_prefix")
#: Short keys that a compiler may build in registers, so that they are no string in the library. They also serve
#: as suggestions.
_COMMON_KEYS = (
    "session.disable_prepacking",
    "session.use_env_allocators",
    "session.load_model_format",
    "session.set_denormal_as_zero",
    "session.disable_quant_qdq",
    "session.intra_op.allow_spinning",
    "session.inter_op.allow_spinning",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.disable_cpu_ep_fallback",
    "session.use_device_allocator_for_initializers",
    "session.model_external_initializers_file_folder_path",
    "device_id",
    "device_type",
    "precision",
)
#: ORT puts these keys together at run time, from a provider's name and one of its options.
_PROVIDER_ENTRY = r"ep\.\w+\.(.+)"


def checked_options(
    workers: WorkerPool, installation: Installation, given: Mapping[str, str], libraries: Sequence[str]
) -> dict[str, str]:
    """The options with their values as the worker reads them."""
    for key in _unknown(workers, [key for key in given if "." in key and not fixes_a_dimension(key)], libraries):
        of_provider = re.fullmatch(_PROVIDER_ENTRY, key)
        if not of_provider or _unknown(workers, [of_provider[1]], libraries):
            raise _no_such_setting(key, installation)
    return checked_attributes(installation, given)


def checked_attributes(installation: Installation, given: Mapping[str, str]) -> dict[str, str]:
    """Like ``checked_options``, but a config entry that this release would ignore passes."""
    for key in given:
        if "." not in key and key not in installation.session_attributes:
            raise _no_such_setting(key, installation)
    return {key: _entry(key, value) if "." in key else _attribute(key, value) for key, value in given.items()}


def _no_such_setting(key: str, installation: Installation) -> SetupError:
    return SetupError(
        f"--option {key}: onnxruntime {installation.onnxruntime} has no such setting, and would ignore it."
        f"{did_you_mean(key, (*installation.session_attributes, *_COMMON_KEYS))} Give an attribute of "
        "SessionOptions, a config entry such as session.disable_prepacking, or free_dimension.NAME."
    )


def check_provider_options(workers: WorkerPool, provider: Provider, given: Mapping[str, str]) -> None:
    libraries = [provider.plugin_library] if provider.plugin_library else []
    given = check_hardware(given) if provider.is_simulated else given
    for key in given if provider.ort_name == CPU else _unknown(workers, list(given), libraries):
        raise SetupError(
            f"--ep-option {key}: {provider.ort_name} has no such option, and would ignore it."
            f"{did_you_mean(key, _COMMON_KEYS)} Correct it, or use --option for a session setting."
        )


def _unknown(workers: WorkerPool, keys: Sequence[str], libraries: Sequence[str]) -> tuple[str, ...]:
    uncommon = tuple(key for key in keys if key not in _COMMON_KEYS)
    unknown = workers.ask(FindKeys(uncommon, tuple(libraries))) if uncommon else ()
    return () if isinstance(unknown, Death) else unknown


def fixes_a_dimension(key: str) -> bool:
    return key.partition(".")[0] in FREE_DIMENSION_METHODS


def python_statement(key: str, value: str) -> str:
    """The line of Python that sets an option on ``options``."""
    prefix, _, dimension = key.partition(".")
    if fixes_a_dimension(key):
        return f"options.{FREE_DIMENSION_METHODS[prefix]}({dimension!a}, {int(value)})"
    if "." in key:
        return f"options.add_session_config_entry({key!a}, {value!a})"
    expression = python_value(key, value)
    return f"options.{key} = {expression}" if key.isidentifier() else f"setattr(options, {key!a}, {expression})"


def python_value(key: str, value: str) -> str:
    if key in _ENUM_CLASSES and value.isidentifier():
        return f"ort.{_ENUM_CLASSES[key]}.{value}"
    return value if re.fullmatch(r"True|False|0|[1-9][0-9]*", value) and key != "logid" else ascii(value)


def _entry(key: str, value: str) -> str:
    if fixes_a_dimension(key):
        return _whole_number(key, value, _LARGEST_DIMENSION)
    # ORT compares a switch with "1", and would take "true" for off.
    return {"true": "1", "false": "0"}.get(value.lower(), value)


def _attribute(key: str, value: str) -> str:
    if key in _OURS:
        raise SetupError(f"--option {key}: ortstress uses the profiler itself, to prove overlap. Leave it out.")
    choices = _CHOICES.get(key) or (_BOOLEANS if key.startswith(("enable_", "use_")) else None)
    if choices:
        word = value.lower().rpartition(".")[2].removeprefix("ort_")
        if word not in choices:
            raise SetupError(f"--option {key}={value}: give one of {', '.join(dict.fromkeys(choices.values()))}.")
        return choices[word]
    return _whole_number(key, value, _MOST_ORT_THREADS) if key.endswith(("_threads", "_level")) else value


def _whole_number(key: str, value: str, most: int) -> str:
    if not (re.fullmatch("[0-9]{1,12}", value) and int(value) <= most):
        raise SetupError(f"--option {key}={value}: give a whole number from 0 to {most}.")
    return str(int(value))
