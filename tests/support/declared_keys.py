"""Makes every Lua script fail when it touches a key that is not in its KEYS. A lone Redis allows that."""

import copy
import hashlib
from functools import cache

from proxy.storage.redis.scripts import Script

_GUARD = """
local given, real = {}, redis
for _, key in ipairs(KEYS) do given[key] = true end
local ALL = math.huge
local COUNTS = { TIME = 0, INFO = 0, SCAN = 0, DEL = ALL, UNLINK = ALL, EXISTS = ALL, MGET = ALL }
local function guarded(send)
  return function(command, ...)
    for i, key in ipairs({ ... }) do
      if i > (COUNTS[command] or 1) then break end
      assert(given[key], "undeclared key " .. key)
    end
    return send(command, ...)
  end
end
local redis = setmetatable({ call = guarded(real.call), pcall = guarded(real.pcall) }, { __index = real })
"""


@cache
def _guarded(script):
    twin = copy.copy(script)
    twin.source = _GUARD + script.source
    twin.digest = hashlib.sha1(twin.source.encode(), usedforsecurity=False).hexdigest()
    return twin


def enforce(monkeypatch):
    run = Script.run

    def run_guarded(script, *arguments, **options):
        return run(_guarded(script), *arguments, **options)

    monkeypatch.setattr(Script, "run", run_guarded)
