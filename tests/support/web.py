"""Asking a server on this machine."""

import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener


def get(url):
    """The status and the text. Status 0 means that nothing listens yet."""
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=20) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


def eventually(check, seconds=180):
    """The first true value that `check` gives."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.2)
    return value
