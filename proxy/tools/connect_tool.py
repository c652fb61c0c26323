"""The built-in tool with which a user connects an account at an upstream that has `oauth_user`."""

from proxy.config import schema

CONNECT_TOOL = "sidegate_connect"
"""The tool's name on its upstream."""


def connect_tool_settings(upstream: str) -> schema.Tool:
    code = {"type": "string", "description": "The code from the browser's last page, if the user got one."}
    return schema.Tool(
        upstream=upstream,
        description=(
            f"Connects the user's own account at {upstream}, which its other tools need. Call it without "
            "arguments to get a link for the user, and again once the user is done."
        ),
        permission="read_only",
        idempotent=True,
        parameters={"type": "object", "properties": {"code": code}},
        sensitive=["code"],
    )
