"""The hooks of all features, gathered once for each revision of the configuration."""

from collections.abc import Callable, Sequence
from typing import Any

from proxy.core import observe
from proxy.core.feature import Feature
from proxy.core.observe import Refusal

Hook = Callable[..., Any]


class Hooks:
    """For each hook of `Feature`, the methods that override it, in the order of the features."""

    def __init__(self, features: Sequence[Feature], *, is_observing: bool = False) -> None:
        self._features, self._is_observing = features, is_observing
        self.refresh()

    def refresh(self) -> None:
        """Gathers the hooks of the features that are not dormant. Requests in flight get them too."""
        features, is_observing = [each for each in self._features if not each.is_dormant], self._is_observing

        def gather(
            hook: Hook, would: Refusal | None = None, waiving: Hook = observe.waiving
        ) -> tuple[Hook, ...]:
            name, found = hook.__name__, []
            for feature in [each for each in features if getattr(type(each), name) is not hook]:
                is_waived = is_observing and not feature.holds_in_observe_mode
                method = getattr(feature, name)
                found.append(waiving(method, would) if would and is_waived else method)
            return tuple(found)

        self.on_route = gather(Feature.on_route)
        self.on_admit = gather(Feature.on_admit, "refuse")
        self.on_request = gather(Feature.on_request, "refuse")
        self.on_routing = gather(Feature.on_routing)
        self.on_resolved = gather(Feature.on_resolved, "refuse")
        self.policy_context = gather(Feature.policy_context)
        self.listed_tools = gather(Feature.listed_tools)
        self.around_decision = gather(Feature.around_decision)
        self.on_permit = gather(Feature.on_permit, "refuse")
        self.check_tool_call = gather(Feature.check_tool_call, "refuse")
        self.around_tool = gather(Feature.around_tool, "refuse", observe.waiving_around)
        self.on_approved = gather(Feature.on_approved, "refuse")
        self.on_waited = gather(Feature.on_waited, "refuse")
        self.on_unsent = gather(Feature.on_unsent, "refuse")
        self.before_guardrails = gather(Feature.before_guardrails, "refuse")
        self.is_paused = gather(Feature.is_paused)
        self.on_upstream_request = gather(Feature.on_upstream_request, "refuse")
        self.on_reserve = gather(Feature.on_reserve, "refuse")
        self.on_send = gather(Feature.on_send)
        self.on_commit = gather(Feature.on_commit)
        self.check_proposed_call = gather(Feature.check_tool_call, "remove")
        self.on_proposal = gather(Feature.on_proposal, "remove")
        self.on_tool_call = gather(Feature.on_tool_call)
        self.on_stored_ids = gather(Feature.on_stored_ids)
        self.on_resource_written = gather(Feature.on_resource_written)
        self.buffering = tuple(
            each.buffering
            for each in features
            if type(each).buffering is not Feature.buffering or type(each).on_result is not Feature.on_result
        )
        self.on_mcp_response = gather(Feature.on_mcp_response)
        self.challenge = gather(Feature.challenge)
        self.on_result = gather(Feature.on_result, "refuse")[::-1]
        self.on_unread_result = gather(Feature.on_unread_result, "refuse")
        self.on_model_response = gather(Feature.on_model_response)
        self.on_disconnect = gather(Feature.on_disconnect)
        self.on_attempt_end = gather(Feature.on_attempt_end)
        self.on_error = gather(Feature.on_error)
        self.on_tool_record = gather(Feature.on_tool_record)
        self.on_record = gather(Feature.on_record)
        self.on_finish = gather(Feature.on_finish)
