import random

from proxy.config.sections.tools import Retry
from proxy.forwarding.tools.retries import delay


def test_linear_waits_grow_by_the_delay_up_to_their_cap():
    retry = Retry(backoff="linear", delay="1s", max_delay="3s")
    assert [delay(retry, number) for number in range(1, 5)] == [1, 2, 3, 3]


def test_exponential_waits_double_and_are_spread_over_their_upper_half():
    random.seed(1)
    retry = Retry(delay="1s", max_delay="6s")
    for number, longest in enumerate((1, 2, 4, 6), 1):
        waits = [delay(retry, number) / longest for _ in range(100)]
        assert 0.5 <= min(waits) < 0.6
        assert 0.9 < max(waits) <= 1
