from proxy.error_log import LogThrottle


def test_each_message_is_allowed_once_a_minute():
    times = iter([0, 1, 59, 60, 60, 119])
    throttle = LogThrottle(lambda: next(times))
    allowed = [throttle.allows(key) for key in ("disk", "redis", "disk", "disk", "redis", "disk")]
    assert allowed == [True, True, False, True, False, False]
