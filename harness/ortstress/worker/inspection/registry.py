"""ORT's own lists of operators and kernels, as plain data. Only some builds have them."""

from __future__ import annotations

from typing import Any


def _listed(function: str) -> list[Any]:
    import onnxruntime as ort

    binding = getattr(getattr(ort, "capi", None), "_pybind_state", None)
    return list(getattr(binding, function, list)())


def kernels() -> tuple[dict[str, Any], ...]:
    return tuple(
        {
            "provider": one.provider,
            "domain": one.domain,
            "name": one.op_name,
            "versions": one.version_range,
            "types": dict(sorted(one.type_constraints.items())),
        }
        for one in _listed("get_all_opkernel_def")
    )


def schemas() -> tuple[dict[str, Any], ...]:
    return tuple(
        {
            "domain": one.domain,
            "name": one.name,
            "since": one.since_version,
            "deprecated": one.deprecated,
            "inputs": [_parameter(formal) for formal in one.inputs],
            "outputs": [_parameter(formal) for formal in one.outputs],
            "attributes": [_attribute(attribute) for attribute in one.attributes.values()],
        }
        for one in _listed("get_all_operator_schema")
    )


def _parameter(formal: Any) -> dict[str, Any]:
    return {
        "name": formal.name,
        "type": formal.typeStr,
        "allowed": [one.replace(" ", "") for one in formal.types],
        "option": formal.option.name,
        "description": formal.description,
    }


def _attribute(attribute: Any) -> dict[str, Any]:
    return {
        "name": attribute.name,
        "kind": attribute.type.name,
        "required": attribute.required,
        "default": attribute._default_value,
        "description": attribute.description,
    }
