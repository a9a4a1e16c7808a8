"""The simulated device through CUDA's own functions, with no ORT: what it refuses, and what the host waits for."""

import ctypes
import shutil
from ctypes import byref, c_float, c_size_t, c_void_p

import pytest

from ortstress.runtime.native import native_library
from ortstress.runtime.simulation.elf import forwarding_library
from ortstress.worker.devices.simulator import _CallReport
from support import needs_interleaver

pytestmark = needs_interleaver

INVALID_VALUE, INVALID_HANDLE, ILLEGAL_ADDRESS, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 1, 400, 700, 900, 901
CUBLAS_EXECUTION_FAILED, CUDNN_BAD_PARAM, NON_BLOCKING = 13, 2000, 1
BYTES = c_size_t(256)


class Cuda:
    def __init__(self, library):
        self._library = ctypes.CDLL(str(library))

    def __getattr__(self, name):
        return getattr(self._library, name)

    def new(self, function, *arguments):
        made = c_void_p()
        assert getattr(self, function)(byref(made), *arguments) == 0
        return made

    def stream(self, flags=NON_BLOCKING):
        return self.new("cudaStreamCreateWithFlags", flags)

    def scale(self, memory, stream):
        handle = self.new("cublasCreate_v2")
        self.cublasSetStream_v2(handle, stream)
        return self.cublasSscal_v2(handle, 4, byref(c_float(2)), memory, 1)

    def unordered(self):
        self.device_end_call(byref(report := _CallReport()))
        return [step.name.decode() for step in (report.earlier, report.later) if step.name]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    shutil.copyfile(native_library("device"), folder / "libdevice.so")
    return folder


@pytest.fixture
def cuda(folder):
    cuda = Cuda(folder / "libdevice.so")
    cuda.device_configure(13, 80, 2)
    cuda.cudaSetDevice(0), cuda.cudaDeviceSynchronize(), cuda.unordered()
    return cuda


def test_a_destroyed_stream_or_descriptor_is_refused_even_once_another_has_its_place(cuda):
    memory, stream, tensor = cuda.new("cudaMalloc", BYTES), cuda.stream(), cuda.new("cudnnCreateTensorDescriptor")
    assert (
        cuda.cudaMemsetAsync(memory, 0, BYTES, stream),
        cuda.cudnnSetTensor4dDescriptor(tensor, 0, 0, 1, 1, 1, 1),
    ) == (0, 0)
    cuda.cudaStreamDestroy(stream), cuda.stream()
    cuda.cudnnDestroyTensorDescriptor(tensor), cuda.new("cudnnCreateTensorDescriptor")
    assert cuda.cudaMemsetAsync(memory, 0, BYTES, stream) == INVALID_HANDLE
    assert cuda.cudnnSetTensor4dDescriptor(tensor, 0, 0, 1, 1, 1, 1) == CUDNN_BAD_PARAM


def test_freed_memory_is_refused_and_the_fault_shows_again_at_the_next_wait(cuda):
    memory, stream = cuda.new("cudaMalloc", BYTES), cuda.stream()
    assert (cuda.scale(memory, stream), cuda.cudaFree(memory)) == (0, 0)
    assert (cuda.scale(memory, stream), cuda.cudaStreamSynchronize(stream)) == (
        CUBLAS_EXECUTION_FAILED,
        ILLEGAL_ADDRESS,
    )
    assert (cuda.cudaMemsetAsync(memory, 0, BYTES, stream), cuda.cudaFree(memory)) == (INVALID_VALUE, INVALID_VALUE)


@pytest.mark.parametrize("address", [0, 4, -4])
def test_a_copy_from_an_empty_tensor_is_refused(cuda, address):
    count, device_to_host = ctypes.c_int(), 2
    status = cuda.cudaMemcpyAsync(byref(count), c_void_p(address), c_size_t(4), device_to_host, cuda.stream())
    assert (status, cuda.cudaGetLastError()) == (INVALID_VALUE, INVALID_VALUE)


def test_a_stream_or_memory_of_another_device_is_refused(cuda):
    first_memory, first_stream = cuda.new("cudaMalloc", BYTES), cuda.stream()
    cuda.cudaSetDevice(1)
    memory, stream = cuda.new("cudaMalloc", BYTES), cuda.stream()
    assert cuda.scale(memory, stream) == 0
    assert (cuda.scale(memory, first_stream), cuda.cudaGetLastError()) == (CUBLAS_EXECUTION_FAILED, INVALID_HANDLE)
    assert (cuda.scale(first_memory, stream), cuda.cudaStreamSynchronize(stream)) == (
        CUBLAS_EXECUTION_FAILED,
        ILLEGAL_ADDRESS,
    )


@pytest.mark.parametrize("wait", ["cudaStreamSynchronize", "cudaDeviceSynchronize"])
def test_a_wait_during_a_capture_is_refused_and_spoils_it(cuda, wait):
    stream = cuda.stream()
    assert cuda.cudaStreamBeginCapture(stream, 0) == 0
    assert getattr(cuda, wait)(stream) == CAPTURE_UNSUPPORTED
    assert cuda.cudaStreamEndCapture(stream, byref(c_void_p())) == CAPTURE_INVALIDATED


def test_a_graph_uses_its_memory_when_it_is_launched_and_not_when_it_is_captured(cuda):
    memory, stream, other, graph = cuda.new("cudaMalloc", BYTES), cuda.stream(), cuda.stream(), c_void_p()
    cuda.cudaStreamBeginCapture(stream, 0), cuda.scale(memory, stream), cuda.cudaStreamEndCapture(stream, byref(graph))
    cuda.cudaMemsetAsync(memory, 0, BYTES, other)
    assert cuda.unordered() == []
    assert cuda.cudaGraphLaunch(cuda.new("cudaGraphInstantiate", graph), stream) == 0
    assert cuda.unordered() == ["memset", "cublasSscal_v2"]


@pytest.mark.parametrize(
    ("function", "direction", "is_pinned", "waits"),
    [
        ("cudaMemcpy", "up", False, False),
        ("cudaMemcpy", "up", True, True),
        ("cudaMemcpy", "down", True, True),
        ("cudaMemcpyAsync", "up", False, False),
        ("cudaMemcpyAsync", "down", False, True),
        ("cudaMemcpyAsync", "down", True, False),
    ],
)
def test_the_host_waits_for_the_copies_that_cuda_says_it_does(cuda, function, direction, is_pinned, waits):
    device = cuda.new("cudaMalloc", BYTES)
    host = cuda.new("cudaMallocHost", BYTES) if is_pinned else ctypes.create_string_buffer(BYTES.value)
    assert (
        getattr(cuda, function)(*((device, host) if direction == "up" else (host, device)), BYTES, 4, cuda.stream())
        == 0
    )
    cuda.scale(device, cuda.stream())
    assert bool(cuda.unordered()) != waits


def test_what_was_uploaded_comes_back_through_a_copy(cuda):
    first, second, back = cuda.new("cudaMalloc", BYTES), cuda.new("cudaMalloc", BYTES), ctypes.create_string_buffer(4)
    cuda.cudaMemcpy(first, bytes(range(256)), BYTES, 1)
    cuda.cudaMemcpy(second, c_void_p(first.value + 8), c_size_t(16), 3)
    cuda.cudaMemcpy(back, c_void_p(second.value + 2), c_size_t(4), 2)
    assert list(back.raw) == [10, 11, 12, 13]


def test_a_function_that_the_device_lacks_is_noted_by_its_name(cuda, folder):
    names = ["cusparseCreate", "curandGenerate"]
    (folder / "liblacking.so").write_bytes(forwarding_library("liblacking.so", ["libdevice.so"], names, "device_lacks"))
    assert ctypes.CDLL(str(folder / "liblacking.so")).curandGenerate() == 0
    cuda.device_notes.restype = ctypes.c_char_p
    assert cuda.device_notes() == b"curandGenerate"
