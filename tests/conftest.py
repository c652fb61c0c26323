import gc
import ssl
from contextlib import ExitStack

import certifi
import pytest
from hypothesis import HealthCheck, settings

from tests.support import code_cache, programs, scratch
from tests.support.classifiers import Classifiers
from tests.support.redis_servers import Redis
from tests.support.sidecar import Sidecar
from tests.support.upstream import Upstream

pytest_plugins = ["tests.support.oauth.fixtures", "tests.support.timeouts"]

programs.clear_provider_variables()
code_cache.turn_on()
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--no-programs", action="store_true", help="skip each test that needs a program such as Redis or OPA"
    )


def pytest_configure(config):
    programs.skips_programs = config.getoption("--no-programs")
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(scratch.in_memory())


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collects without the garbage collector, since the SDKs' many types never become garbage.

    The tests then run it less often than Python's default.
    """
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(scope="session")
def one_authority(tmp_path_factory):
    """Returns a trust store of one certificate, since OpenSSL refuses an empty one."""
    first, *_ = ssl.create_default_context(cafile=certifi.where()).get_ca_certs(binary_form=True)
    file = tmp_path_factory.mktemp("trust") / "authority.pem"
    file.write_text(ssl.DER_cert_to_PEM_cert(first))
    return file


@pytest.fixture(scope="module", autouse=True)
def small_trust_store(request, one_authority):
    """Saves each sidecar and SDK client from loading the system's trust store, which loopback never uses."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("live") and not request.node.get_closest_marker("installs"):
            patch.setenv("SSL_CERT_FILE", str(one_authority))
        yield


@pytest.fixture(scope="module")
def shared_upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def upstream(shared_upstream):
    """Returns the mock upstream. It keeps its address for a module, and is reset for each test."""
    shared_upstream.reset()
    return shared_upstream


@pytest.fixture(scope="module")
def shared_classifiers():
    with Classifiers() as server:
        yield server


@pytest.fixture
def classifiers(shared_classifiers):
    """Returns the mock of the guardrails' classifiers, reset for this test."""
    shared_classifiers.reset()
    return shared_classifiers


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
    """Returns the module's sidecar, which serves what the module's `configuration(url)` returns."""
    return module_sidecar(request.module.configuration(shared_upstream.url))


@pytest.fixture(scope="module", params=["embedded", "redis"])
def stored(request, sidecar, shared_upstream, tmp_path_factory):
    """Yields the module's sidecar on each store in turn. Its `configuration` must take a `state` section."""
    if request.param == "embedded":
        yield sidecar
        return
    with Redis() as redis:
        config = request.module.configuration(
            shared_upstream.url, state={"redis": redis.url, "timeout": "20s"}
        )
        running = Sidecar(tmp_path_factory.mktemp("fleet"), config)
        yield running
        running.finish()
