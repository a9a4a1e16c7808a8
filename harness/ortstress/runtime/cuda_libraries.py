"""The CUDA libraries that each release of onnxruntime-gpu needs, and does not bring unless asked."""

from __future__ import annotations

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

GPU_WHEEL = "onnxruntime-gpu"
_PARTS = ("cuda-runtime", "cuda-nvrtc", "cublas", "cufft", "curand")
#: Its extras name packages that were never published.
_BROKEN_EXTRAS = Version("1.27.0")
_CUDA_13 = ["nvidia-cuda-runtime~=13.0", "nvidia-cuda-nvrtc~=13.0", "nvidia-cufft~=12.0", "nvidia-curand~=10.0"]
_FIRST_WITH_EXTRAS, _FIRST_ON_CUDA_12 = Version("1.21"), Version("1.19")


def with_cuda_libraries(requirement: str) -> list[str]:
    """Any other requirement is returned as it is."""
    asked = Requirement(requirement)
    if canonicalize_name(asked.name) != GPU_WHEEL or asked.extras:
        return [requirement]
    pins = [Version(bound.version.removesuffix(".*")) for bound in asked.specifier if bound.operator == "=="]
    if pins and pins[0] == _BROKEN_EXTRAS:
        return [requirement, *_CUDA_13, "nvidia-cudnn-cu13~=9.0"]
    if pins and pins[0] < _FIRST_WITH_EXTRAS:
        cuda, cudnn = (12, 9) if pins[0] >= _FIRST_ON_CUDA_12 else (11, 8)
        return [requirement, *(f"nvidia-{part}-cu{cuda}" for part in _PARTS), f"nvidia-cudnn-cu{cuda}~={cudnn}.0"]
    asked.extras = {"cuda", "cudnn"}
    return [str(asked)]
