import sys

import pytest

from tests.chaos import checks
from tests.chaos.run import run


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")
def test_the_promises_hold_through_each_fault(tmp_path):
    evidence = run(tmp_path, seconds=1, seed=1, pause=0.2)
    # Memory is still warming up when so short a run ends.
    applicable = [check for check in checks.CHECKS if check is not checks.memory_stayed_flat]
    assert [(check.__name__, found) for check in applicable for found in check(evidence)] == []
