"""The most tokens that a model can write and read, for a request that does not bound them itself."""

LARGEST_COMMON_OUTPUT = 131_072
LARGEST_COMMON_CONTEXT = 1_048_576

# The published bounds on output, by the start of the model's id. The price list has only context windows,
# which are several times as large.
_OUTPUT_BOUNDS = {
    "gpt-4o": 16_384,
    "gpt-4.1": 32_768,
    "gpt-5-pro": 272_000,
    "gpt-5": 128_000,
    "o1": 100_000,
    "o3": 100_000,
    "o4-mini": 100_000,
    "claude-": 128_000,
    "gemini-2": 65_536,
    "gemini-3": 65_536,
}


def output_bound(model_id: str, context_window: int | None) -> int:
    """Returns the most tokens in one response of this model."""
    name = model_id.lower().rpartition("/")[2].rpartition("anthropic.")[2]  # As at a gateway or Bedrock.
    published = next((most for start, most in _OUTPUT_BOUNDS.items() if name.startswith(start)), None)
    return published or context_window or LARGEST_COMMON_OUTPUT
