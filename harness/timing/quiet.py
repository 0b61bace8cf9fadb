"""Keeps one implementation's spinning threads out of the next one's time."""

import time

_NAP_SECONDS = 0.001
_LONGEST_WAIT_SECONDS = 0.3


def wait_for_threads_to_sleep() -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while time.monotonic() < deadline:
        used = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - used < _NAP_SECONDS / 4:
            return
