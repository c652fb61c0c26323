from tests.support.stores import anyio_backend, opened, place, stores

__all__ = ["anyio_backend", "opened", "place", "stores"]
