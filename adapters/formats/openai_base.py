"""What OpenAI's APIs share: paths, Azure's among them, the naming of models, and errors."""

from urllib.parse import quote

from adapters.error_formats import Problem
from adapters.errors import Malformed
from adapters.formats.base import WireFormat
from adapters.formats.contract import PathParams, UrlLayout, name_at
from adapters.json_text import JsonObject, object_at, text_at

PREFIX = "(?P<prefix>(?:/openai)?(?:/v1)?)"
DEPLOYMENT = f"{PREFIX}(?:/deployments/(?P<deployment>[^/]+))?"
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class OpenAIFormat(WireFormat):
    def path(self, site: UrlLayout, model: str, endpoint: str) -> str:
        is_in_path = site.by_deployment and self.pattern.startswith(DEPLOYMENT)
        return site.prefix + (f"/deployments/{quote(model, safe='')}" if is_in_path else "") + endpoint

    def error_body(self, problem: Problem, request_id: str) -> JsonObject:
        general = "server_error" if problem.status >= 500 else "invalid_request_error"
        error = {
            "message": problem.message,
            "type": _ERROR_TYPES.get(problem.status, general),
            "param": None,
            "code": problem.code,
            "reasons": problem.reasons,
        }
        return {"error": error}


def end_user(body: JsonObject) -> str:
    return text_at(body, "safety_identifier") or text_at(body, "user")


def models_in(body: JsonObject, place: PathParams) -> list[str]:
    """Azure runs the deployment in the path, and another server might run the body's model."""
    models = [name_at({"model": place.model}, "model", "the path")] if place.model else []
    if not models or body.get("model") not in (None, place.model):
        models.append(name_at(body, "model", "the request"))
    if others := body.get("models"):  # Aggregators such as OpenRouter try these in turn.
        if not isinstance(others, list):
            raise Malformed("'models' must be a list of names")
        models += [name_at({"name": model}, "name", "each entry of 'models'") for model in others]
    if moderation := object_at(body, "moderation"):
        models.append(name_at(moderation, "model", "'moderation'"))
    return models
