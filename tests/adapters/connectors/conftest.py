import pytest


@pytest.fixture
def anyio_backend():
    """The loop that the sidecar runs on."""
    return "asyncio", {"use_uvloop": True}
