"""One small description of each execution provider."""

from __future__ import annotations

import difflib
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ortstress.errors import SetupError, did_you_mean
from ortstress.protocol.plan import (
    ACCELERATOR_ROUNDING,
    CPU,
    CPU_ROUNDING,
    CUDA,
    GRAPH_OPTIONS,
    Scenario,
    SessionSpec,
)
from ortstress.protocol.replies import Installation
from ortstress.results.records import SIMULATED_EP

Options = Mapping[str, str]
#: Input name to the shapes that it takes in a case, smallest first.
Shapes = Mapping[str, Sequence[tuple[int, ...]]]


def _directml_forbids(scenario: Scenario, _: Options) -> str | None:
    if scenario.shares_a_session:
        return "DirectML documents concurrent Run on one session as not allowed"
    return None


def captures_graphs(options: Options) -> bool:
    return any(options.get(key, "").lower() in ("1", "true") for key in GRAPH_OPTIONS)


def _graph_capture_forbids(scenario: Scenario, options: Options) -> str | None:
    if not captures_graphs(options) or scenario.call == "cuda-graph":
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
    rounding: float = ACCELERATOR_ROUNDING
    #: Session options that it requires.
    session_options: Options = field(default_factory=dict)
    #: Provider options that depend on the case. The user's win.
    options_for: Callable[[Shapes, Path], dict[str, str]] = lambda shapes, folder: {}
    #: Those of them that it does without, if a model does not load with them.
    optional: tuple[str, ...] = ()
    #: Why a scenario is not allowed with these provider options, or None.
    forbids: Callable[[Scenario, Options], str | None] = lambda scenario, options: None
    #: ORT holds a lock of the session's during each call, so calls on one session never run side by side.
    takes_turns: bool = False
    #: The Python module that ships it as a plugin, and the plugin's library once it is known.
    plugin_module: str | None = None
    plugin_library: str | None = None
    #: What to check when ORT lists it but it does not start.
    needs: str = "Check its drivers and libraries."
    #: It computes on the calling threads.
    on_host: bool = False
    #: The environment variable that sizes its own pool of threads.
    threads_variable: str | None = None
    #: Libraries that it loads late. ``runtime/probes.py`` has a model for each.
    libraries: tuple[str, ...] = ()
    #: Models of the core set that it leaves to the CPU, and the one that it runs in each one's place, if any.
    core_changes: Mapping[str, str | None] = field(default_factory=dict)
    #: CUDA's calls go to our simulated device; and that device's folder, once it is known.
    is_simulated: bool = False
    simulator: str | None = None

    @property
    def needs_gpu(self) -> bool:
        return self.device == "cuda" and not self.is_simulated

    @property
    def rounding_varies(self) -> bool:
        return self.rounding > CPU_ROUNDING

    def session(self, model: str, options: Options, provider_options: Options) -> SessionSpec:
        return SessionSpec(
            model,
            self.ort_name,
            dict(provider_options),
            self.helpers,
            self.device,
            self.plugin_library,
            {**options, **self.session_options},
            threads_variable=self.threads_variable,
            simulator=self.simulator,
        )

    def deciding_scenarios(self, options: Options) -> tuple[str, ...]:
        """Those that must be clean for a case to be: the most sharing that is allowed with these provider options."""
        if captures_graphs(options):
            return ("cuda-graph",)
        return ("per-thread",) if self.forbids(Scenario("shared", ""), options) else ("values", "shapes")

    def probes_for(self, options: Options) -> list[str]:
        without_cudnn = options.get("enable_cudnn", "").lower() in ("0", "false")
        return ["dense", *(name for name in self.libraries if not (name == "cuDNN" and without_cudnn))]


WITHOUT_A_GPU = "With no GPU, --ep cuda-sim runs the CUDA provider on a simulated device."
_CUDA_NEEDS = (
    "It needs an NVIDIA driver, and the CUDA and cuDNN versions that this wheel was built for: "
    "pip install 'onnxruntime-gpu[cuda,cudnn]' brings the libraries."
)

_CUDA = Provider(
    "cuda",
    CUDA,
    "onnxruntime-gpu",
    device="cuda",
    forbids=_graph_capture_forbids,
    needs=_CUDA_NEEDS,
    libraries=("cuDNN", "cuFFT"),
    core_changes={"gqa-rotary": "gqa-rotary-fp16"},
)

#: The part of the core set that the DNNL provider has no kernels for.
_NOT_ON_DNNL = (
    *("lstm-stack", "lstm-bidirectional", "lstm-ragged", "lstm-1000", "gru-stack", "rnn-stack", "gqa-rotary"),
    *(f"conv-transpose-{kind}" for kind in ("1d", "2d", "3d", "grouped", "decoder")),
    *(f"control-{kind}" for kind in ("loop", "if", "scan")),
)

PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("cpu", CPU, "onnxruntime", rounding=CPU_ROUNDING, on_host=True),
        _CUDA,
        replace(
            _CUDA,
            name=SIMULATED_EP,
            is_simulated=True,
            on_host=True,
            rounding=CPU_ROUNDING,
            needs="It needs the onnxruntime-gpu wheel, and nothing of NVIDIA's.",
            libraries=(),
        ),
        Provider(
            "tensorrt",
            "TensorrtExecutionProvider",
            "onnxruntime-gpu",
            device="cuda",
            helpers=(CUDA,),
            options_for=_tensorrt_options,
            # A profile cannot name an input with a colon, and must name those of every part of a partitioned graph.
            optional=("trt_profile_min_shapes", "trt_profile_opt_shapes", "trt_profile_max_shapes"),
            forbids=_graph_capture_forbids,
            needs=f"{_CUDA_NEEDS} TensorRT's libraries must be on the library path too.",
            libraries=("cuDNN",),
            core_changes={"gqa-rotary": None},
        ),
        Provider(
            "dnnl",
            "DnnlExecutionProvider",
            None,
            rounding=CPU_ROUNDING,
            on_host=True,
            threads_variable="OMP_NUM_THREADS",
            core_changes=dict.fromkeys(_NOT_ON_DNNL),
        ),
        Provider(
            "dml",
            "DmlExecutionProvider",
            "onnxruntime-directml",
            session_options={"enable_mem_pattern": "False", "execution_mode": "ORT_SEQUENTIAL"},
            forbids=_directml_forbids,
            needs="It needs Windows and a DirectX 12 device.",
        ),
        # Compiling a thousand layers takes it longer than the whole run.
        Provider("openvino", "OpenVINOExecutionProvider", "onnxruntime-openvino", core_changes={"lstm-1000": None}),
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
ALIASES = {"directml": "dml", "trt": "tensorrt", "onednn": "dnnl", "cudasim": "cuda-sim"}


def find_provider(asked: str) -> Provider:
    """By short name, by ORT's full name, or by the path of a plugin library."""
    if {".so", ".dll", ".dylib"} & set(Path(asked).suffixes):
        if not Path(asked).is_file():
            raise SetupError(f"--ep {asked}: there is no such plugin library. Check the path.")
        return Provider(Path(asked).stem, "", "onnxruntime", plugin_library=str(Path(asked).resolve()))
    short = asked.lower().removesuffix("executionprovider")
    known = PROVIDERS.get(ALIASES.get(short, short))
    if known:
        return known
    if asked.endswith("ExecutionProvider"):
        return Provider(short, asked, None)
    # The build may list it, so only a near miss is refused at once.
    if not re.fullmatch(r"[\w.-]+", short, re.ASCII) or difflib.get_close_matches(short, PROVIDERS, cutoff=0.8):
        raise _unknown(asked, list(PROVIDERS))
    return Provider(short, "", None)


def _unknown(asked: str, names: Sequence[str]) -> SetupError:
    return SetupError(
        f"--ep {asked}: unknown provider.{did_you_mean(asked.lower(), names)} Give one of {', '.join(names)}, "
        "another that the build lists, or the path of a plugin library."
    )


def locate(provider: Provider, installation: Installation) -> Provider:
    """The provider as this installation has it, built in or as a plugin."""
    if provider.ort_name in installation.providers and not provider.plugin_library:
        return provider
    listed = {name.lower().removesuffix("executionprovider"): name for name in installation.providers}
    if provider.package is None and provider.name in listed:
        return replace(provider, ort_name=listed[provider.name])
    if not provider.ort_name and not provider.plugin_library:
        raise _unknown(provider.name, list({**PROVIDERS, **listed}))
    if provider.plugin_library and installation.plugin_problem:
        raise SetupError(
            f"--ep {provider.plugin_library} is no plugin provider that this ORT can use. A library of operators "
            f"belongs after --custom-ops. ORT said: {installation.plugin_problem}"
        )
    plugin = installation.plugins.get(provider.plugin_library or provider.plugin_module or "")
    if plugin:
        return replace(provider, ort_name=plugin[0], plugin_library=plugin[1])
    remedy = (
        f"Its plugin fails: {installation.plugin_problem}" if installation.plugin_problem else install_remedy(provider)
    )
    raise SetupError(
        f"onnxruntime {installation.onnxruntime} here has no {provider.ort_name}; "
        f"it has {', '.join(installation.providers)}. {remedy}"
    )


def install_remedy(provider: Provider) -> str:
    if provider.package is None:
        return "Point --python at an interpreter whose ORT was built with it."
    if provider.package == "onnxruntime":
        return provider.needs
    extras = "[cuda,cudnn]" if provider.needs_gpu else ""
    without_gpu = f". {WITHOUT_A_GPU}" if provider.name == "cuda" else ""
    return (
        f"Add --ort {provider.package} to run it in an environment of its own, "
        f"or replace the wheel: pip uninstall onnxruntime && pip install {shlex.quote(provider.package + extras)}"
        f"{without_gpu}"
    )


def wheel_for(providers: Sequence[Provider]) -> str:
    """The package that a bare version number stands for. Every wheel has the CPU provider."""
    return next((one.package for one in providers if one.package not in (None, "onnxruntime")), None) or "onnxruntime"
