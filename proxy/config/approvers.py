"""Says whether a configuration has an admin, who approves any call whose tool names no `approvers`.

A webhook only announces an approval, and `approvals.loopback` only says who sends an approved call, so
neither counts as an approver.
"""

from proxy.config.schema import Config

HOW_TO_ADD_AN_ADMIN = (
    "To configure an approver, set `admin.token` (SIDEGATE_ADMIN_TOKEN, without a configuration file), "
    "or `admin.audience` and a role of the level admin."
)


def has_admin(config: Config) -> bool:
    """Returns whether an admin can sign in. A JWT makes an admin only through a role of that level."""
    if config.admin.token:
        return True
    return bool(config.admin.audience) and any(role.level == "admin" for role in config.roles.values())


def may_have_admin(config: Config) -> bool:
    """Returns whether an admin can sign in, here or perhaps at another sidecar of the fleet."""
    return has_admin(config) or config.state.redis is not None
