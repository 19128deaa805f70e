"""A GPU for the kernel's tests: the real one, or the CPU in its place.

The stand-in answers the CUDA driver's calls. It runs the code that the PTX was made from, one thread after another.
"""

import contextlib
import ctypes
import itertools
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import jax
import llvmlite.binding as llvm
import numpy as np
import pytest

from ppjax.engine import layout
from ppjax.kernel import cpu, cuda, driver
from ppjax.kernel.memory import WARP

IS_REAL = jax.default_backend() != "cpu"

_GUARD, _MOST_WATCHED = 64, 1 << 18  # bytes
# The card's reciprocal of a double reads and writes only the upper 32 bits.
_APPROXIMATIONS = """
define float @sqrt.approx.f(float %x) {
  %root = call float @llvm.sqrt.f32(float %x)
  ret float %root
}
define float @rcp.approx.ftz.f(float %x) {
  %inverse = fdiv float 1.0, %x
  ret float %inverse
}
define double @upper(double %x) {
  %bits = bitcast double %x to i64
  %kept = and i64 %bits, -4294967296
  %upper = bitcast i64 %kept to double
  ret double %upper
}
define double @rcp.approx.ftz.d(double %x) {
  %short = call double @upper(double %x)
  %inverse = fdiv double 1.0, %short
  %result = call double @upper(double %inverse)
  ret double %result
}
"""


@contextlib.contextmanager
def on_gpu():
    """Yields a list that gains the PTX and the number of threads of each launch."""
    _launches.clear()

    def recorded(kernel, blocks, threads, *rest):
        _launches.append(SimpleNamespace(ptx=_ptx_of[kernel.value], threads=blocks * threads))
        (_real_launch if IS_REAL else _stand_in.launch)(kernel, blocks, threads, *rest)

    with pytest.MonkeyPatch.context() as patch, jax.default_device(jax.devices()[0]):
        patch.setattr(driver, "launch", recorded)
        patch.setattr(driver, "load", _load)
        if not IS_REAL:
            patch.setattr(layout, "on_cpu", lambda: False)
            patch.setattr(driver, "_cuda", lambda: _stand_in)
            patch.setattr(cuda, "ptx", _stand_in.ptx)
        yield _launches


def assemble(ptx, architecture):
    """The registers that a thread takes, and the bytes that it spills. Any call that is left unresolved fails."""
    from cuda.pathfinder import find_nvidia_binary_utility

    if not (ptxas := find_nvidia_binary_utility("ptxas")):
        pytest.skip("needs ptxas, which the test extra installs on Linux")
    assert ".extern" not in ptx
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "kernel.ptx").write_text(ptx)
        arguments = ptxas, f"-arch={architecture}", "-v", "--warning-as-error", "kernel.ptx"
        done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    registers, spilt = (re.findall(it, done.stderr) for it in (r"(\d+) registers", r"(\d+) bytes spill stores"))
    return int(registers[0]), sum(map(int, spilt))


_launches, _ptx_of = [], {}
_real_load, _real_launch, _real_ptx = driver.load, driver.launch, cuda.ptx


def _load(ptx, name):
    kernel = _real_load(ptx, name)
    _ptx_of[kernel.value] = ptx
    return kernel


class _Shuffles(threading.local):
    """What a thread offers to its warp never depends on what it is handed, so a rehearsal finds every offer."""

    def __init__(self):
        self.offers, self.thread, self.turns = {}, None, None

    def rehearse(self, thread):
        self.offers[thread], self.thread, self.turns = [], thread, None

    def perform(self, thread):
        self.thread, self.turns = thread, itertools.count()

    def shuffle(self, members, word, lane, last):
        if self.turns is None:
            self.offers[self.thread].append(word)
            return word
        return self.offers[self.thread - self.thread % WARP + lane][next(self.turns)]

    def were_in_step(self):
        offers, self.offers = self.offers, {}
        return all(len(words) == len(offers[thread - thread % WARP]) for thread, words in offers.items())


class _StandIn:
    def __init__(self):
        self.sources, self.kernels, self.streams = {}, [None], {}

    def ptx(self, module):
        self.sources[(text := _real_ptx(module)).encode()] = module.text
        return text

    def launch(self, kernel, blocks, threads, context, numbers, buffers):
        """The buffers lie in one array for a while, between guards that must stay as they are."""
        views = [np.asarray(buffer).reshape(-1).view(np.uint8) for buffer in buffers]
        views[0][:] = 0xA5  # the scratch space
        ends = np.cumsum([_GUARD] + [len(view) + -len(view) % 16 + _GUARD for view in views])
        memory, is_guard = np.full(ends[-1], 0x5A, np.uint8), np.ones(ends[-1], bool)
        places = [slice(start, start + len(view)) for start, view in zip(ends, views, strict=False)]
        for place, view in zip(places, views, strict=True):
            memory[place], is_guard[place] = view, False
        on_card = [SimpleNamespace(__cuda_array_interface__=memory[it].__array_interface__) for it in places]
        self.streams[id(memory)] = memory
        _real_launch(kernel, blocks, threads, SimpleNamespace(stream=id(memory)), numbers, on_card)
        assert (self.streams.pop(id(memory))[is_guard] == 0x5A).all(), "a thread wrote outside its buffers"
        for place, view in zip(places, views, strict=True):
            if not np.array_equal(view, memory[place]):
                view[:] = memory[place]

    def cuInit(self, flags):
        return 0

    def cuLibraryLoadData(self, library, code, *options):
        text = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"add i32 %\1, 0", self.sources[code])
        text = re.sub(r"declare \w+ @llvm\.nvvm\.(rcp|sqrt).*", "", text) + _APPROXIMATIONS
        text = re.sub(r"@llvm\.nvvm\.(?=rcp|sqrt|shfl)", "@", text)
        text = text.replace("ptx_kernel void @replicates(", "void @main(i32 %ctaid, i32 %tid, ").replace("@__nv_", "@")
        count = len(re.findall(rb"\.param \.[ub]64 .*replicates_param_", code))
        library._obj.value = len(self.kernels)
        self.kernels.append((ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * (2 + count))(cpu._compile(text)), count))
        return 0

    def cuLibraryGetKernel(self, kernel, library, name):
        assert name == b"replicates"
        kernel._obj.value = library.value
        return 0

    def cuLaunchKernel(self, kernel, blocks, y, z, threads, rows, layers, shared, stream, parameters, extra):
        (function, count), memory = self.kernels[kernel.value], self.streams[stream.value]
        assert (y, z, rows, layers, shared, len(parameters), extra) == (1, 1, 1, 1, 0, count, None)
        values = [ctypes.c_uint64.from_address(address).value for address in parameters]
        watched = memory[: len(memory) * (len(memory) <= _MOST_WATCHED)]
        written = np.zeros(len(watched), bool)
        untouched = memory.copy()
        for number in range(blocks * threads):
            _shuffles.rehearse(number)
            function(*divmod(number, threads), *values)
        memory[:] = untouched
        for number in reversed(range(blocks * threads)):
            _shuffles.perform(number)
            before = watched.copy()
            function(*divmod(number, threads), *values)
            changed = watched != before
            assert not (changed & written).any(), "two threads wrote to one place"
            written |= changed
        assert _shuffles.were_in_step(), "the threads of a warp made different shuffles"
        return 0


_shuffles, _stand_in = _Shuffles(), _StandIn()
_shuffle = ctypes.CFUNCTYPE(*[ctypes.c_uint32] * 5)(_shuffles.shuffle)
llvm.add_symbol("shfl.sync.idx.i32", ctypes.cast(_shuffle, ctypes.c_void_p).value)
