"""Making a real GPU lag behind the host, as a race between streams needs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from ortstress.worker.devices.cuda import Stream

#: Every thread spins for some two million cycles, which is a millisecond or two. The driver compiles it for any GPU.
_SPINNING = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin() {
    .reg .u64 start, now;
    .reg .pred is_early;
    mov.u64 start, %clock64;
again:
    mov.u64 now, %clock64;
    sub.u64 now, now, start;
    setp.lt.u64 is_early, now, 2000000;
    @is_early bra again;
    ret;
}
"""
_BLOCK = 512
#: Attributes of a device.
_PROCESSORS = 16
_THREADS_PER_PROCESSOR = 39


def lagging_device(device_id: int) -> Callable[[], None]:
    """A function that fills the GPU for a moment. The callers' kernels queue up, and then run side by side."""
    stream, module, kernel = Stream(device_id), ctypes.c_void_p(), ctypes.c_void_p()
    stream.call("cuModuleLoadData", ctypes.byref(module), _SPINNING)
    stream.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    processors, threads = ctypes.c_int(), ctypes.c_int()
    stream.call("cuDeviceGetAttribute", ctypes.byref(processors), _PROCESSORS, stream.device)
    stream.call("cuDeviceGetAttribute", ctypes.byref(threads), _THREADS_PER_PROCESSOR, stream.device)
    blocks = processors.value * (threads.value // _BLOCK)

    def fill() -> None:
        stream.call("cuCtxSetCurrent", stream.context)  # Another thread than the one that made the stream may call.
        stream.call("cuLaunchKernel", kernel, blocks, 1, 1, _BLOCK, 1, 1, 0, stream.handle, None, None)
        stream.wait()

    return fill
