"""The entry point of users' connections. The rest is imported only if an upstream has `oauth_user`."""

from typing import Self, cast

from proxy.core.context import BuildContext
from proxy.core.feature import Feature


class ConnectionsFeature(Feature):
    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        if not context.catalog.connect_tools:
            return None
        from proxy.features.connections.hooks import ConnectionHooks

        return cast(Self, ConnectionHooks(context))


FEATURE = ConnectionsFeature
