"""Model APIs, by the kind of upstream that speaks them."""

from adapters.formats.anthropic_messages import AnthropicMessages
from adapters.formats.base import WireFormat
from adapters.formats.openai_chat import OpenAIChat

FORMATS: dict[str, tuple[WireFormat, ...]] = {
    "openai": (OpenAIChat(),),
    "anthropic": (AnthropicMessages(),),
}
