"""One small description of each execution provider."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ortstress.errors import SetupError, did_you_mean
from ortstress.protocol.evidence import Installation
from ortstress.protocol.plan import CPU, Scenario

Options = Mapping[str, str]
#: Input name to the shapes that it takes in a case, smallest first.
Shapes = Mapping[str, Sequence[tuple[int, ...]]]

#: The relative difference between float32 golden runs that counts as rounding: a thousand units in the last place on
#: the CPU, and more on accelerators, which compute in TF32 or float16 and may pick another algorithm in each session.
_CPU_ROUNDING, _ACCELERATOR_ROUNDING = 1e-4, 2e-2


def _directml_forbids(scenario: Scenario, _: Options) -> str | None:
    if scenario.shares_a_session:
        return "DirectML documents concurrent Run on one session as not allowed"
    return None


def _graph_capture_forbids(scenario: Scenario, options: Options) -> str | None:
    captured = any(
        options.get(key, "").lower() in ("1", "true") for key in ("enable_cuda_graph", "trt_cuda_graph_enable")
    )
    if not captured:
        return None
    if scenario.shares_a_session:
        return "ORT documents concurrent Run with CUDA graphs as not allowed"
    return "CUDA graphs need every input at a fixed address, and this scenario's inputs change"


def _tensorrt_options(shapes: Shapes, folder: Path) -> dict[str, str]:
    """Without a cache and a profile that spans the inputs, every session and every new shape builds an engine."""

    def profile(choose: Callable[[Sequence[int]], int]) -> str:
        return ",".join(
            f"{name}:{'x'.join(str(choose(sizes)) for sizes in zip(*seen, strict=True))}"
            for name, seen in shapes.items()
            if seen[0]
        )

    options = {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(folder)}
    if any(len(set(seen)) > 1 for seen in shapes.values()):
        options["trt_profile_min_shapes"] = profile(min)
        options["trt_profile_opt_shapes"] = profile(lambda sizes: sizes[len(sizes) // 2])
        options["trt_profile_max_shapes"] = profile(max)
    return options


@dataclass(frozen=True)
class Provider:
    name: str
    ort_name: str
    #: The wheel that has it; None when it takes a source build.
    package: str | None
    device: str = "cpu"
    helpers: tuple[str, ...] = ()
    rounding: float = _ACCELERATOR_ROUNDING
    #: Session options that it requires.
    session_options: Options = field(default_factory=dict)
    #: Provider options that depend on the case. The user's win.
    options_for: Callable[[Shapes, Path], dict[str, str]] = lambda shapes, folder: {}
    #: Why a scenario is not allowed with these provider options, or None.
    forbids: Callable[[Scenario, Options], str | None] = lambda scenario, options: None
    #: ORT holds a lock of the session's during each call, so calls on one session never run side by side.
    takes_turns: bool = False
    #: The Python module that ships it as a plugin, and the plugin's library once it is known.
    plugin_module: str | None = None
    plugin_library: str | None = None
    #: What to check when ORT lists it but it does not start.
    needs: str = "Check its drivers and libraries."


_CUDA_NEEDS = (
    "It needs an NVIDIA driver, and the CUDA and cuDNN versions that this wheel was built for: "
    "pip install 'onnxruntime-gpu[cuda,cudnn]' brings the libraries."
)

PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("cpu", CPU, "onnxruntime", rounding=_CPU_ROUNDING),
        Provider(
            "cuda",
            "CUDAExecutionProvider",
            "onnxruntime-gpu",
            device="cuda",
            forbids=_graph_capture_forbids,
            needs=_CUDA_NEEDS,
        ),
        Provider(
            "tensorrt",
            "TensorrtExecutionProvider",
            "onnxruntime-gpu",
            device="cuda",
            helpers=("CUDAExecutionProvider",),
            options_for=_tensorrt_options,
            forbids=_graph_capture_forbids,
            needs=f"{_CUDA_NEEDS} TensorRT's libraries must be on the library path too.",
        ),
        Provider("dnnl", "DnnlExecutionProvider", None, rounding=_CPU_ROUNDING),
        Provider(
            "dml",
            "DmlExecutionProvider",
            "onnxruntime-directml",
            session_options={"enable_mem_pattern": "False", "execution_mode": "ORT_SEQUENTIAL"},
            forbids=_directml_forbids,
            needs="It needs Windows and a DirectX 12 device.",
        ),
        Provider("openvino", "OpenVINOExecutionProvider", "onnxruntime-openvino"),
        Provider(
            "webgpu",
            "WebGpuExecutionProvider",
            "onnxruntime-webgpu",
            takes_turns=True,
            plugin_module="onnxruntime_ep_webgpu",
            needs="It needs a Vulkan, Metal or Direct3D adapter; docs/providers.md sets up a software one.",
        ),
        Provider("coreml", "CoreMLExecutionProvider", "onnxruntime", needs="It needs macOS."),
    )
}
_ALIASES = {"directml": "dml", "trt": "tensorrt", "onednn": "dnnl"}


def find_provider(asked: str) -> Provider:
    """By short name, by ORT's full name, or by the path of a plugin library."""
    if {".so", ".dll", ".dylib"} & set(Path(asked).suffixes):
        if not Path(asked).is_file():
            raise SetupError(f"--ep {asked}: there is no such plugin library. Check the path.")
        return Provider(Path(asked).stem, "", "onnxruntime", plugin_library=str(Path(asked).resolve()))
    short = asked.lower().removesuffix("executionprovider")
    known = PROVIDERS.get(_ALIASES.get(short, short))
    if known:
        return known
    if asked.endswith("ExecutionProvider"):
        return Provider(short, asked, None)
    raise SetupError(
        f"--ep {asked}: unknown provider.{did_you_mean(short, PROVIDERS)} Give one of {', '.join(PROVIDERS)}, "
        "ORT's full name (such as QNNExecutionProvider), or the path of a plugin library."
    )


def locate(provider: Provider, installation: Installation) -> Provider:
    """The provider as this installation has it, built in or as a plugin."""
    if provider.ort_name in installation.providers and not provider.plugin_library:
        return provider
    plugin = installation.plugins.get(provider.plugin_library or provider.plugin_module or "")
    if plugin:
        return replace(provider, ort_name=plugin[0], plugin_library=plugin[1])
    raise SetupError(
        f"onnxruntime {installation.onnxruntime} here has no {provider.ort_name}; "
        f"it has {', '.join(installation.providers)}. {install_remedy(provider)}"
    )


def install_remedy(provider: Provider) -> str:
    if provider.package is None:
        return "Point --python at an interpreter whose ORT was built with it."
    if provider.package == "onnxruntime":
        return provider.needs
    return (
        f"Add --ort {provider.package} to run it in an environment of its own, "
        f"or replace the wheel: pip uninstall onnxruntime && pip install {provider.package}"
    )


def wheel_for(providers: Sequence[Provider]) -> str:
    """The package that a bare version number stands for. Every wheel has the CPU provider."""
    return next((one.package for one in providers if one.package not in (None, "onnxruntime")), None) or "onnxruntime"
