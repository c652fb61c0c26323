"""Calls into the policy's module without wasmtime-py's reflection, which is most of a decision's cost.

It looks up a function's type anew for every call. Every export of an OPA module takes and returns
32-bit integers, so one buffer for each can be filled in place. This is outside the documented APIs,
so `pyproject.toml` holds opa-py-wasm to one minor version, which holds wasmtime to one major.
"""

from ctypes import byref
from typing import Any

import wasmtime
from opapywasm.runtime import WasmtimeRuntime
from wasmtime import _ffi
from wasmtime._func import enter_wasm

ffi: Any = _ffi
_usual_get_func = WasmtimeRuntime.get_func


class _IntegerFunc(wasmtime.Func):
    def __init__(self, store: wasmtime.Store, func: wasmtime.Func) -> None:
        self._func, kind = func._func, func.type(store)
        self._params = (ffi.wasmtime_val_t * len(kind.params))()
        self._results = (ffi.wasmtime_val_t * len(kind.results))()
        for param in self._params:
            param.kind = ffi.WASMTIME_I32
        self._slots = [param.of for param in self._params]

    def __call__(self, store: Any, *params: int) -> int | None:
        for slot, value in zip(self._slots, params, strict=True):
            slot.i32 = value
        results = self._results
        with enter_wasm(store) as trap:
            call = (byref(self._func), self._params, len(params), results, len(results), trap)
            if error := ffi.wasmtime_func_call(store._context(), *call):
                raise wasmtime.WasmtimeError._from_ptr(error)
        return int(results[0].of.i32) if results else None


def _get_func(runtime: WasmtimeRuntime, name: str) -> wasmtime.Func:
    known: dict[str, _IntegerFunc] = vars(runtime).setdefault("quick_calls", {})
    if name not in known:
        known[name] = _IntegerFunc(runtime.store, _usual_get_func(runtime, name))
    return known[name]


def install() -> None:
    WasmtimeRuntime.get_func = _get_func  # type: ignore[method-assign, assignment]
