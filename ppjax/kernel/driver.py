"""All that only a GPU can run: loading PTX and launching it, as cuda.h of CUDA 12 and 13 describes them."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_uint64, c_void_p
from typing import Any

from ppjax.core.errors import PPJaxError
from ppjax.kernel.ir import Unsupported


def load(ptx: str, name: str) -> c_void_p:
    """A CUkernel. It belongs to no context, so it runs on the device of whichever stream it is launched on."""
    library, kernel = c_void_p(), c_void_p()
    _call("cuInit", 0)
    _call("cuLibraryLoadData", byref(library), ptx.encode(), None, None, 0, None, None, 0)
    _call("cuLibraryGetKernel", byref(kernel), library, name.encode())
    return kernel


def launch(kernel: c_void_p, blocks: int, threads: int, context: Any, numbers: Sequence[int], buffers: Any) -> None:
    """From a `buffer_callback`, on XLA's stream. The kernel's parameters are the numbers and then the buffers."""
    values = [c_uint64(it) for it in (*numbers, *(buffer.__cuda_array_interface__["data"][0] for buffer in buffers))]
    parameters = (c_void_p * len(values))(*map(ctypes.addressof, values))
    _call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, c_void_p(context.stream), parameters, None)


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_cuda(), function)(*arguments):
        _cuda().cuGetErrorString(status, byref(text := c_char_p()))
        raise PPJaxError(f"{function} failed with CUDA error {status}, {(text.value or b'').decode()}; use engine=scan")


@functools.cache
def _cuda() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Unsupported("this device, which has no CUDA driver") from None
