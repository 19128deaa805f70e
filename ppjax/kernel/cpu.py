"""Compile a module for this CPU, and call it from inside an XLA program.

XLA's foreign function interface (xla/ffi/api/c_api.h) calls one handler, whose first operand is the kernel's address.
"""

import ctypes
import functools
import mmap
import re
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import llvmlite.binding as llvm
import numpy as np

from ppjax.core.trees import Array
from ppjax.kernel import native
from ppjax.kernel.ir import Unsupported
from ppjax.kernel.lowering import Module

_TARGET = "ppjax_kernel"
_TYPES = """
%Extension = type {i64, i32, ptr, ptr}
%Metadata = type {i64, i64, ptr, i32, i32, i32}
%Buffers = type {i64, ptr, i64, ptr, ptr}
%Buffer = type {i64, ptr, i32, ptr}
%Frame = type {i64, ptr, ptr, ptr, i32, %Buffers, %Buffers}

define private ptr @data(ptr %frame, i1 %is_result, i64 %number) alwaysinline {
  %operands = getelementptr %Frame, ptr %frame, i64 0, i32 5, i32 4
  %results = getelementptr %Frame, ptr %frame, i64 0, i32 6, i32 4
  %chosen = select i1 %is_result, ptr %results, ptr %operands
  %buffers = load ptr, ptr %chosen
  %slot = getelementptr ptr, ptr %buffers, i64 %number
  %buffer = load ptr, ptr %slot
  %field = getelementptr %Buffer, ptr %buffer, i64 0, i32 3
  %data = load ptr, ptr %field
  ret ptr %data
}
"""
_HANDLER = """
define ptr @main(ptr %frame) {
  %field = getelementptr %Frame, ptr %frame, i64 0, i32 1
  %extension = load ptr, ptr %field
  %absent = icmp eq ptr %extension, null
  br i1 %absent, label %run, label %look
look:
  %kind_field = getelementptr %Extension, ptr %extension, i64 0, i32 1
  %kind = load i32, ptr %kind_field
  %asks_version = icmp eq i32 %kind, 1
  br i1 %asks_version, label %answer, label %run
answer:
  %metadata_field = getelementptr %Extension, ptr %extension, i64 0, i32 3
  %metadata = load ptr, ptr %metadata_field
  %version = getelementptr %Metadata, ptr %metadata, i64 0, i32 3
  store {i32, i32, i32} {i32 MAJOR, i32 MINOR, i32 0}, ptr %version
  ret ptr null
run:
  %first = call ptr @data(ptr %frame, i1 0, i64 0)
  %kernel = load ptr, ptr %first
  call void %kernel(ptr %frame)
  ret ptr null
}
"""
# For the whole pages of the result. Small ones that the allocator has used before are dropped first.
_ADVICE = """
declare i32 @madvise(ptr, i64, i32)
define void @main(ptr %frame) {
  %second = call ptr @data(ptr %frame, i1 0, i64 1)
  %bytes = load i64, ptr %second
  %result = call ptr @data(ptr %frame, i1 1, i64 0)
  %inside = getelementptr i8, ptr %result, i64 $page
  %start = call ptr @llvm.ptrmask.p0.i64(ptr %inside, i64 -$page)
  %rest = sub i64 %bytes, $page
  %length = and i64 %rest, -$page
  call i32 @madvise(ptr %start, i64 %length, i32 $drop)
  call i32 @madvise(ptr %start, i64 %length, i32 $huge)
  ret void
}
"""

_engines: list[Any] = []  # an XLA program knows only an address, so code is never freed


def call(
    module: Module, lanes: int, tiles: int, shared: Sequence[Array], own: Sequence[Array], updated: int
) -> list[Array]:
    """The results are the last `updated` of the `own` arrays."""
    results = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in own[len(own) - updated :]]
    scratch, first = jax.ShapeDtypeStruct((module.scratch_bytes + 1,), np.uint8), module.arrays - updated
    aliases = {2 + first + number: number for number in range(updated)}
    run = _native([*results, scratch], input_output_aliases=aliases)
    return list(run(np.uint64(_address(module, lanes, updated)), np.int64(tiles), *shared, *own)[:-1])


def in_huge_pages(shape: Sequence[int], dtype: np.dtype) -> Array:
    """An array that may hold anything. Linux is asked for huge pages, in which far-apart rows are found sooner."""
    if not hasattr(mmap, "MADV_HUGEPAGE") or jax.default_backend() != "cpu":
        return jax.numpy.zeros(shape, dtype)
    like = jax.ShapeDtypeStruct(shape, dtype)
    return _native(like)(np.uint64(_advice()), np.int64(like.size * like.dtype.itemsize))


def _native(results: Any, **options: Any) -> Callable[..., Any]:
    _register()
    return jax.ffi.ffi_call(_TARGET, results, vmap_method="sequential", **options)


@functools.cache
def _advice() -> int:
    numbers = {"page": mmap.PAGESIZE, "drop": mmap.MADV_DONTNEED, "huge": mmap.MADV_HUGEPAGE}
    return _compile(string.Template(_ADVICE).substitute(numbers))


@functools.cache
def _address(module: Module, lanes: int, updated: int) -> int:
    places = [(0, 1), (1, updated)] + [(0, 2 + number) for number in range(module.arrays - updated)]
    places += [(1, number) for number in range(updated)]
    lines = [
        f"%p{at} = call ptr @data(ptr %frame, i1 {side}, i64 {number})" for at, (side, number) in enumerate(places)
    ]
    pointers = ", ".join(f"ptr %p{at}" for at in range(1, len(places)))
    lines += ["%count = load i64, ptr %p0", f"call void @tiles(i64 %count, {pointers})", "ret void"]
    return _compile("\n".join([module.text, "define void @main(ptr %frame) {", *lines, "}"]), vectorise=lanes == 1)


def _compile(text: str, vectorise: bool = False) -> int:
    with native.lock:
        target = native.machine()
        module = native.optimised(_TYPES + text, target, vectorise)
        _engines.append(engine := llvm.create_mcjit_compiler(module, target))
        engine.finalize_object()
        return engine.get_function_address("main")


@functools.cache
def _register() -> None:
    try:
        llvm.check_jit_execution()
    except OSError:
        raise Unsupported("this machine, which does not allow generated code to run") from None
    header, handler = (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text(encoding="utf-8"), _HANDLER
    for part, number in re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", header):
        handler = handler.replace(part, number)
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(_compile(handler))), platform="cpu")
