"""Finds a `remember` that would remember nothing."""

from collections.abc import Iterator

from adapters.schemas import shared_schemas
from adapters.tools.http_requests import PARAMETER
from proxy.config import spelling
from proxy.config.document import Location, Problem
from proxy.config.schema import Config, Tool
from proxy.config.sections.tools import Remember
from proxy.config.validation.name_rules import Rule
from proxy.config.validation.tool_fields import unknown_field

NAME_RULES = {Remember: dict.fromkeys(("arguments", "result"), Rule(spelling.MEMBER, "properties"))}


def tool_errors(config: Config, tool: Tool, at: Location) -> Iterator[Problem]:
    if (remember := tool.remember) is None:
        return
    at = (*at, "remember")
    if not (remember.arguments or remember.result):
        yield Problem(at, "give `arguments`, `result` or both")
    if not tool.upstream:
        yield Problem(at, "only a tool with an `upstream` has a history, since the product runs any other")
    if config.policy.history is False:
        yield Problem(at, "`policy.history` is false, so nothing would be remembered")
    in_path = PARAMETER.findall(tool.request.path) if tool.request else []
    parameters = shared_schemas.self_contained(tool.parameters, config.schemas)
    for path in remember.arguments:
        if path not in in_path and (fault := unknown_field(parameters, path)):
            yield Problem((*at, "arguments"), f"`parameters` has {fault}")
    returns = shared_schemas.self_contained(tool.returns, config.schemas)
    for path in remember.result:
        if fault := unknown_field(returns, path):
            yield Problem((*at, "result"), f"`returns` has {fault}")
