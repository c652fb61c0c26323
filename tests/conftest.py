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
def sidecar(request, shared_upstream, tmp_path_factory):
    """One for a module, on what the module's `configuration(url)` returns."""
    running = Sidecar(tmp_path_factory.mktemp("sidecar"), request.module.configuration(shared_upstream.url))
    yield running
    running.finish()
