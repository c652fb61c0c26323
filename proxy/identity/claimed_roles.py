"""Reads the roles that a token's claim gives, in each shape that identity providers write."""

from typing import Any

from adapters.json_text import JsonObject

_ZITADEL = "urn:zitadel:"
_OWN_ORGANIZATION = "urn:zitadel:iam:user:resourceowner:"


def roles_in(claimed: Any, tenant: str | None, tenant_claim: str, claims: JsonObject) -> list[str]:
    """Returns the roles of a string with spaces between them, of a list, or of an object's keys.

    Zitadel writes `{role: {organization's id: its domain}}`, alone or in a list. Where the tenant is such an
    organization, a role that the user has only in another one does not count.
    """
    if isinstance(claimed, str):
        return claimed.split()
    items = claimed if isinstance(claimed, list) else [claimed]
    granted = [
        (role, _organizations(where))
        for item in items
        if isinstance(item, dict)
        for role, where in item.items()
        if where is True or isinstance(where, dict)
    ]
    if tenant and (tenant_claim.startswith(_ZITADEL) or any(tenant in where for _, where in granted)):
        own = [tenant]
        if tenant_claim.startswith(_OWN_ORGANIZATION):  # The tenant may be the organization's name.
            own.append(claims.get(f"{_OWN_ORGANIZATION}id", tenant))
        granted = [(role, where) for role, where in granted if not where or any(e in where for e in own)]
    return [item for item in items if isinstance(item, str)] + [role for role, _ in granted]


def _organizations(where: JsonObject | bool) -> list[Any]:
    return [*where, *where.values()] if isinstance(where, dict) else []
