"""The request that each kind of classifier takes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from yarl import URL

from adapters.errors import Malformed
from adapters.formats.base import WireFormat
from adapters.providers import PROVIDERS, SUBREQUEST_KIND
from adapters.translation import neutral
from adapters.translation.codec import TranslationTarget
from proxy.config.schema import Upstream
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.features.guardrails import config, verdicts
from proxy.features.guardrails.texts import Text
from proxy.features.guardrails.verdicts import Verdict
from proxy.http.target import Target
from proxy.routing.servers import server_of
from proxy.upstream.auth.base import OutgoingRequest
from proxy.upstream.auth.credentials import Credentials, agent_keys_of
from proxy.upstream.auth.source import Services
from proxy.upstream.auth.types.hmac import HmacAuth
from proxy.upstream.classifier_gate import JsonEndpoint, NoVerdict, Unauthorized
from proxy.upstream.client import Destination

_VERDICT_TOKENS = 128
_NO_PROMPT = "(The user's message is not shown.)"


class Classifier(ABC):
    """A service that judges texts."""

    piece_length: ClassVar[int] = 2000
    """The most characters in one text. Even in Chinese, this fits a context of 4,096 tokens."""
    batch_size: ClassVar[int] = 1
    """The most texts in one request."""

    @abstractmethod
    async def classify(self, flow: Flow, texts: Sequence[Text]) -> list[Verdict]:
        """Makes one request, and returns the verdict on each text."""


class _AtUpstream(Classifier):
    """A classifier that is reached with an upstream's URL and credentials."""

    def __init__(self, name: str, context: BuildContext) -> None:
        whole, client = context.config, context.host.client
        settings = whole.guardrails[name]
        upstream_name, self._model = settings.served_by(whole.models)
        upstream: Upstream = whole.upstreams[upstream_name]
        # An `http` upstream has no model API of its own, so it is taken to serve that of subrequests.
        server = server_of(
            upstream if upstream.is_provider else upstream.model_copy(update={"kind": SUBREQUEST_KIND})
        )
        assert server is not None
        self._server, destination = server, Destination(upstream.url)
        listed = whole.models.get(settings.model or "")
        self._profile = server.profile(self._model, listed.stated if listed else None)
        services = Services(upstream_name, upstream, whole, client, context.storage)
        self._credentials = Credentials(upstream, agent_keys_of(whole), services)
        target = destination.base_path + str(Target(*self._path_and_query()))
        self._endpoint = JsonEndpoint(
            client, destination, target, settings.timeout, server.provider.default_headers
        )

    @abstractmethod
    def _path_and_query(self) -> tuple[str, str]: ...

    async def _post(self, flow: Flow, document: object) -> object:
        sent: list[OutgoingRequest] = []

        async def authenticate(request: OutgoingRequest) -> None:
            try:
                if sent:
                    await self._credentials.replace_token(sent[0], flow.caller)
                sent.append(request)
                await self._credentials.apply(request, flow.caller)
            except ProxyError:
                raise NoVerdict("failed", "Sidegate got no token for the server") from None

        try:
            return await self._endpoint.post(document, authenticate)
        except Unauthorized:
            if not self._credentials.tokens:
                raise
        return await self._endpoint.post(document, authenticate)


class Moderation(_AtUpstream):
    """A `/moderations` endpoint, which gives the categories of several texts at once."""

    batch_size = 8

    def _path_and_query(self) -> tuple[str, str]:
        return self._server.own_url("/moderations")

    async def classify(self, flow: Flow, texts: Sequence[Text]) -> list[Verdict]:
        # A list of strings gets a result for each. A list of parts would get one result for all.
        document = {"input": [each.text for each in texts]} | ({"model": self._model} if self._model else {})
        return verdicts.of_moderation(await self._post(flow, document), len(texts))


class SafetyModel(_AtUpstream):
    """Llama Guard or Qwen3Guard. The server's chat template makes the model's own prompt of the turns."""

    def _path_and_query(self) -> tuple[str, str]:
        return self._server.translated_url(None, self._format, self._model, stream=False)

    @property
    def _format(self) -> WireFormat:
        return self._server.provider.format_for(PROVIDERS[SUBREQUEST_KIND].chat_format, self._profile, {})

    async def classify(self, flow: Flow, texts: Sequence[Text]) -> list[Verdict]:
        (text,), codec = texts, self._format.as_target
        assert codec is not None
        # Only Chat Completions can end in the model's turn. The other APIs would continue it, or reject it.
        is_chat = self._format is PROVIDERS[SUBREQUEST_KIND].chat_format
        turns = _turns_of(text, may_end_in_answer=is_chat and self._profile.takes_any_role_order)
        conversation = neutral.Conversation(
            set(), turns, max_tokens=_VERDICT_TOKENS, sampling={"temperature": 0}
        )
        target = TranslationTarget(self._model, "", False, self._profile, lambda _: None)
        self._format.fit(body := codec.write_request(conversation, target), self._profile, set())
        response = await self._post(flow, body)
        if not isinstance(response, dict):
            raise Malformed("it is no JSON object")
        pieces = codec.response_reader().whole(response)
        return [verdicts.of_safety_model("".join(each.text for each in pieces if type(each) is neutral.Text))]


def _turns_of(text: Text, *, may_end_in_answer: bool) -> list[neutral.Turn]:
    """Returns the conversation whose last turn is judged. The templates want it to begin with the user.

    What a model wrote is judged as an answer, and what it is about to read as a prompt.
    """
    turns = [("user", text.text)]
    if may_end_in_answer and text.role in ("assistant", "tool_arguments"):
        turns = [("user", text.prompt.strip() or _NO_PROMPT), ("assistant", text.text)]
    # A server would read `<|im_end|>` and the like as the template's own tokens.
    return [neutral.Turn(role, [neutral.Text(each.replace("<|", "< |").strip())]) for role, each in turns]


class Webhook(Classifier):
    """The operator's own service. Its requests are signed as those of the approvals' webhook are."""

    piece_length = 16_000

    def __init__(self, name: str, context: BuildContext) -> None:
        client = context.host.client
        settings: config.Guardrail = context.config.guardrails[name]
        assert settings.url is not None
        assert settings.secret is not None
        self._name = name
        self._sign = partial(HmacAuth(type="hmac", secret=settings.secret).authenticate, caller=None)
        self._endpoint = JsonEndpoint(
            client, Destination(settings.url), URL(settings.url).raw_path_qs, settings.timeout
        )

    async def classify(self, flow: Flow, texts: Sequence[Text]) -> list[Verdict]:
        (text,), user, recorded = texts, flow.caller.user, flow.plan.audit.recorded_name
        document = {
            "event": "guardrail.check",
            "guardrail": self._name,
            "request_id": flow.id,
            "agent": flow.caller.agent,
            "tenant": recorded(user.tenant),
            "user": recorded(user.id),
            "role": text.role,
            "text": text.text,
            "tool": text.tool or None,
            "prompt": text.prompt or None,
        }
        return [verdicts.of_webhook(await self._endpoint.post(document, self._sign))]


TYPES: dict[str, type[Moderation | SafetyModel | Webhook]] = {
    "moderation": Moderation,
    "safety_model": SafetyModel,
    "webhook": Webhook,
}
