"""The few calls into NVIDIA's driver that PyAV does not make: a context, memory and one kernel."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from importlib.resources import files
from typing import Any

from numpy.typing import NDArray

from gateway.core.errors import NvdecError
from gateway.core.media import Size

_OUT_OF_MEMORY = 2
_BLOCKING_SYNC = 4  # sleep while waiting. FFmpeg refuses a context with other flags
# Half of a context's memory is for its threads' stacks, a heap and printf. Decoding needs none.
_UNUSED_RESERVES = (0, 1, 2)
_BLOCK_THREADS = 128


class Gpu:
    """This process's context on one GPU, which FFmpeg shares. Use it from one thread.

    It lasts as long as the process, so that no job pays for making it.
    """

    def __init__(self, number: int) -> None:
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
            ctypes.CDLL("libnvcuvid.so.1")
        except OSError as error:
            raise NvdecError("gpu_error", f"NVIDIA's driver is missing ({error})") from None
        self.number = number
        self.decoding = ExitStack()  # closing this frees the one hardware decoder
        self._device, context, module = c_int(), c_void_p(), c_void_p()
        self._kernel, self._memory, self._memory_bytes = c_void_p(), c_uint64(), 0
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(self._device), number)
        self._call("cuDevicePrimaryCtxSetFlags_v2", self._device, _BLOCKING_SYNC)
        self._call("cuDevicePrimaryCtxRetain", byref(context), self._device)
        self._call("cuCtxSetCurrent", context)
        for limit in _UNUSED_RESERVES:
            self._driver.cuCtxSetLimit(limit, c_size_t(0))  # a refusal only costs memory
        source = files(__package__).joinpath("scale.ptx").read_bytes()
        self._call("cuModuleLoadData", byref(module), source)
        self._call("cuModuleGetFunction", byref(self._kernel), module, b"scale")

    @property
    def name(self) -> str:
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), self._device)
        return name.value.decode()

    @property
    def free_bytes(self) -> int:
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def reserve(self, size: int) -> int:
        """Return the address of at least `size` bytes. They replace those reserved before."""
        if size > self._memory_bytes:
            if self._memory_bytes:
                self._call("cuMemFree_v2", self._memory)
            self._memory, self._memory_bytes = c_uint64(), 0
            self._call("cuMemAlloc_v2", byref(self._memory), c_size_t(size))
            self._memory_bytes = size
        return self._memory.value

    def upload(self, array: NDArray[Any], address: int) -> None:
        data, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        self._call("cuMemcpyHtoD_v2", c_uint64(address), data, size)

    def download(self, address: int, array: NDArray[Any]) -> None:
        data, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        self._call("cuCtxSynchronize")  # the context makes this wait asleep
        self._call("cuMemcpyDtoH_v2", data, c_uint64(address), size)

    def launch(self, size: Size, arguments: Sequence[int]) -> None:
        """Start the kernel, with a thread for each pixel. It runs after FFmpeg's own work."""
        values = [c_uint64(argument) for argument in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        grid, block = (-(-size.width // _BLOCK_THREADS), size.height, 1), (_BLOCK_THREADS, 1, 1)
        self._call("cuLaunchKernel", self._kernel, *grid, *block, 0, None, pointers, None)

    def _call(self, function: str, *args: object) -> None:
        if status := getattr(self._driver, function)(*args):
            text = c_char_p()
            self._driver.cuGetErrorString(status, byref(text))
            said = f"{function} failed: {(text.value or b'unknown error').decode()}"
            raise NvdecError("out_of_memory" if status == _OUT_OF_MEMORY else "gpu_error", said)


@cache
def open_gpu(number: int) -> Gpu:
    """Return this process's context on the GPU, or raise `NvdecError`."""
    return Gpu(number)
