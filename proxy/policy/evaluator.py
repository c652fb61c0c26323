"""Evaluates a policy in one call. No other module uses the internals of wasmtime or opa-py-wasm.

opa-py-wasm makes six calls, and wasmtime-py looks up a function's type anew for each, which together cost
four times the evaluation. So `pyproject.toml` holds opa-py-wasm to one minor version, which holds wasmtime
to one major.
"""

import ctypes
import logging
import math
import re
from typing import Any, cast

import wasmtime
from opapywasm import OpaWasmError, OpaWasmPolicy
from opapywasm import runtime as library_runtime
from opapywasm.runtime import EpochTicker
from wasmtime import _ffi
from wasmtime._func import enter_wasm

EVALUATION_ERRORS = (OpaWasmError, wasmtime.Trap, wasmtime.WasmtimeError, ValueError)
"""The exceptions with which an evaluation, or the reading of its result, can fail."""

# The library's timeout is a thread that wakes a hundred times a second, even in an idle pod.
EpochTicker.tick_seconds = 0.1

# The library gives every module 128 KiB at first, and tries again with more only after a trap. A module with
# more constants than that declares what it needs, and so fails with an error of linking instead.
_is_overflow = library_runtime._is_memory_overflow_trap
library_runtime._is_memory_overflow_trap = lambda exc: _is_overflow(exc) or "`env::memory`" in str(exc)
library_runtime.logger.setLevel(logging.ERROR)  # It would warn of that at each instantiation.

ffi: Any = _ffi
_PAGE = 64 * 1024
_AS_JSON = 0


def failed_builtin(error: Exception) -> str | None:
    """Returns the name of the built-in that ended an evaluation with this error, if one did."""
    found = re.match(r"builtin '([\w.]+)'", str(error))
    return found[1] if found else None


class _ExactCodec:
    """Carries the arguments and results of built-ins. The library's JSON would lose sets and digits."""

    def __init__(self, instance: Any) -> None:
        from proxy.policy.builtins import values

        self._values, self._memory, self._store = values, instance._codec, instance._runtime.store
        self._dump, self._parse = map(instance._runtime.get_func, ("opa_value_dump", "opa_value_parse"))

    def opa_value_to_python(self, address: int, **_: object) -> Any:
        text = self._memory.read_cstring(self._dump(self._store, address))
        return self._values.parse(self._values.as_string(text))

    def python_object_to_opa_value(self, value: Any, *, limit: int, **_: object) -> int:
        text = self._values.as_bytes(self._values.text_of(value))
        address: int = len(text) <= limit and self._parse(
            self._store, self._memory.write_bytes(text), len(text)
        )
        if not address:  # The module would take that for undefined, and skip the rule.
            raise ValueError("the result is too large, or the module cannot read it")
        return address


class Evaluator:
    """One instance of a policy's module. It must be closed after an error, which may corrupt its heap."""

    def __init__(self, policy: OpaWasmPolicy, entrypoint: str, timeout: float) -> None:
        self._instance = instance = policy._build_instance()
        runtime, data = instance._runtime, instance._data
        if policy.builtins:
            instance._codec = cast("Any", _ExactCodec(instance))
        self._store, self._memory = runtime.store, runtime.memory
        self._ticks = math.ceil(timeout / EpochTicker.tick_seconds) + 1  # The first may be due at once.
        self._context = self._store._context()
        self._function = runtime.get_func("opa_eval")._func
        self._free = data.data_heap_ptr
        """The address at which the input is written. The heap of one evaluation follows the input."""
        self._base = self._room = 0
        self._arguments, self._result = (ffi.wasmtime_val_t * 7)(), (ffi.wasmtime_val_t * 1)()
        given = (0, policy.entrypoints[entrypoint], data.data_addr, self._free, 0, 0, _AS_JSON)
        for argument, value in zip(self._arguments, given, strict=True):
            argument.kind, argument.of.i32 = ffi.WASMTIME_I32, value
        self._length, self._heap, self._address = (
            self._arguments[4].of,
            self._arguments[5].of,
            self._result[0].of,
        )

    def evaluate(self, document: bytes) -> bytes:
        """Returns the set of results as JSON. Raises one of `EVALUATION_ERRORS`."""
        size = len(document)
        if size > self._room:
            self._make_room(size)
        ctypes.memmove(self._base + self._free, document, size)
        self._length.i32, self._heap.i32 = size, self._free + size
        ffi.wasmtime_context_set_epoch_deadline(self._context, self._ticks)
        with enter_wasm(self._store) as trap:
            call = (ctypes.byref(self._function), self._arguments, 7, self._result, 1, trap)
            if error := ffi.wasmtime_func_call(self._context, *call):
                raise wasmtime.WasmtimeError._from_ptr(error)
        self._base = self._start()
        return ctypes.string_at(self._base + self._address.i32 % 2**32)

    @property
    def memory_size(self) -> int:
        """The size of the module's memory in bytes, which never shrinks."""
        return self._memory.data_len(self._store)

    def _start(self) -> int:
        """Returns the host's address of the module's memory, which may move as the memory grows."""
        first = ffi.wasmtime_memory_data(self._context, ctypes.byref(self._memory._memory))
        return ctypes.addressof(first.contents)

    def _make_room(self, size: int) -> None:
        lacking = self._free + size - self._memory.data_len(self._store)
        if lacking > 0:
            self._memory.grow(self._store, lacking // _PAGE + 1)
        self._base, self._room = self._start(), self._memory.data_len(self._store) - self._free

    def close(self) -> None:
        self._instance.close()
