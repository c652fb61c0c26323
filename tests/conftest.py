from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.programs import clear_provider_variables
from tests.support.sidecar import Sidecar
from tests.support.upstream import Upstream

clear_provider_variables()
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def shared_upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def upstream(shared_upstream):
    """Keeps its address for a module, and forgets its script and its requests for each test."""
    shared_upstream.reset()
    return shared_upstream


@pytest.fixture
def strict_upstream(upstream):
    from tests.support import strict  # Its SDKs take seconds to import.

    upstream.rejection = strict.rejection
    return upstream


@pytest.fixture
def start(tmp_path):
    """Starts sidecars that end with the test. They share one folder, and so one audit log."""
    started = []

    def start_sidecar(config, **options):
        started.append(Sidecar(tmp_path, config, **options))
        return started[-1]

    yield start_sidecar
    for sidecar in started:
        sidecar.finish()


@pytest.fixture(scope="module")
def module_sidecar(tmp_path_factory):
    """Starts sidecars that end with the module."""
    with ExitStack() as stack:

        def start_sidecar(config):
            running = Sidecar(tmp_path_factory.mktemp("sidecar"), config)
            stack.callback(running.finish)
            return running

        yield start_sidecar


@pytest.fixture(scope="module")
def sidecar(request, shared_upstream, module_sidecar):
    """One for a module, on what the module's `configuration(url)` returns."""
    return module_sidecar(request.module.configuration(shared_upstream.url))
