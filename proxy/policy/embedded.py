"""OPA's WebAssembly output, evaluated in this process."""

import asyncio
import json
import logging
import math
import time
from collections import OrderedDict
from functools import lru_cache

import wasmtime
from opapywasm import OpaWasmError, OpaWasmPolicy, PolicyConfig
from opapywasm.runtime import EpochTicker

from adapters import json_text
from proxy.policy import unread
from proxy.policy.builtins import CHANGING_BUILTINS, HOST_BUILTINS
from proxy.policy.compiler import ENTRYPOINT, Module
from proxy.policy.decision import Decision, Engine, PolicyError, unavailable
from proxy.policy.evaluator import Evaluator

log = logging.getLogger(__name__)

CACHE_BYTES = 6 * 1024**2
_LARGEST_CACHED_INPUT = 16 * 1024
_LARGEST_REMEMBERED_RESULT = 1024
_MOST_MEMORY_KEPT = 16 * 1024**2
_MAX_MEMORY_PAGES = 4096

# The library's timeout is a thread that wakes a hundred times a second, even in an idle pod.
EpochTicker.tick_seconds = 0.1


class EmbeddedEngine(Engine):
    def __init__(self, module: Module, timeout: float) -> None:
        """Compiles to machine code, which takes a few tenths of a second."""
        self.revision = module.revision
        self.argument_paths = module.argument_paths
        self.reads_arguments = unread.ARGUMENTS not in module.unread
        self._unread = module.unread
        settings = PolicyConfig(
            pool_size=1,
            default_entrypoint=ENTRYPOINT,
            eval_timeout_seconds=timeout,
            max_memory_pages=_MAX_MEMORY_PAGES,
        )
        try:
            self._policy = OpaWasmPolicy(module.wasm, settings)
            self._policy.set_data(module.data)
        except OpaWasmError as error:
            raise PolicyError(f"the policy's module cannot be loaded: {error}") from None
        self._now = 0  # As in OPA, the clock stands still within one evaluation.
        for name, function in (HOST_BUILTINS | {"time.now_ns": lambda: self._now}).items():
            self._policy.register_builtin(name, function)
        if flaw := self._flaw():
            self._policy.close()
            raise PolicyError(flaw)
        self.is_deterministic = CHANGING_BUILTINS.isdisjoint(self._policy.builtins)
        # The engine belongs to one revision, so an input is the whole key, with or without what is unread.
        self._cache: OrderedDict[bytes, Decision] = OrderedDict()
        self._cached_bytes = 0
        self._ticks = math.ceil(timeout / EpochTicker.tick_seconds) + 1  # The first may be due at once.
        self._evaluator: Evaluator | None = None

    def _flaw(self) -> str | None:
        if ENTRYPOINT not in self._policy.entrypoints:
            return f"the policy's module lacks its entry point; build it with `-e {ENTRYPOINT}`"
        if missing := sorted(set(self._policy.builtins) - set(self._policy.registered_builtins)):
            return (
                f"the policy uses {', '.join(missing)}, which the embedded engine lacks; "
                "run it on an OPA server and set `policy.opa`"
            )
        return None

    async def decide(self, document: bytes) -> Decision:
        if decision := self._cache.get(document):
            self._cache.move_to_end(document)
            return decision
        # Arguments seldom come twice, and would only push out what does.
        is_worth_keeping = len(document) <= _LARGEST_CACHED_INPUT and b'"arguments":{"' not in document
        if not (self.is_deterministic and is_worth_keeping):
            return await self._evaluate(document)
        general = unread.without(document, self._unread)
        decision = self._cache.get(general) or await self._evaluate(general)
        self._keep(general, decision)
        self._keep(document, decision)
        return decision

    async def _evaluate(self, document: bytes) -> Decision:
        # It blocks the loop, and a request may offer hundreds of tools: let others run.
        await asyncio.sleep(0)
        try:
            self._evaluator = self._evaluator or Evaluator(self._policy, ENTRYPOINT, self._ticks)
            self._now = time.time_ns()
            results = self._evaluator.evaluate(document)
            if len(document) > _LARGEST_CACHED_INPUT and self._evaluator.memory_size > _MOST_MEMORY_KEPT:
                self._drop_evaluator()
            return (
                _remembered(results) if len(results) <= _LARGEST_REMEMBERED_RESULT else _decision_in(results)
            )
        except (OpaWasmError, wasmtime.Trap, wasmtime.WasmtimeError, ValueError) as error:
            self._drop_evaluator()
            # A built-in's error may quote its input.
            log.error("The policy failed to evaluate, or ran out of time: %s", type(error).__name__)
            raise unavailable("its evaluation failed or ran out of time", retryable=False) from None

    def _keep(self, document: bytes, decision: Decision) -> None:
        self._cached_bytes += len(document) * (document not in self._cache)
        self._cache[json_text.compact(document)] = decision
        self._cache.move_to_end(document)
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[0])

    def _drop_evaluator(self) -> None:
        if self._evaluator:
            self._evaluator.close()
        self._evaluator = None

    async def close(self) -> None:
        self._drop_evaluator()
        self._policy.close()


def _decision_in(results: bytes) -> Decision:
    return Decision.of(next((each["result"] for each in json.loads(results)), None))


_remembered = lru_cache(64)(_decision_in)
