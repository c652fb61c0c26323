"""Reads token counts in OpenAI's style, in each of the ways that compatible servers report them."""

from adapters.formats.contract import Usage, counts_in


def read_counts(usage: object, prompt: str, completion: str) -> Usage | None:
    """Returns the counts in a `usage` object, or None if it is absent or empty.

    `prompt` and `completion` are the API's words, as in `prompt_tokens` and `output_tokens_details`.
    """
    if not isinstance(usage, dict) or not usage:
        return None
    counts = counts_in(usage)
    of_prompt = counts_in(usage.get(f"{prompt}_tokens_details"))
    of_response = counts_in(usage.get(f"{completion}_tokens_details"))
    tokens_in, written = counts.get(f"{prompt}_tokens", 0), counts.get(f"{completion}_tokens", 0)
    total = counts.get("total_tokens", 0)
    reasoning = of_response.get("reasoning_tokens") or counts.get("reasoning_tokens", 0)
    if not tokens_in and f"{prompt}_tokens" not in usage:  # Some embedding servers give only the total.
        tokens_in = max(0, total - written)
    # Gateways in front of Claude may count the cache beside the prompt, as Anthropic does.
    read, stored = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
    if total >= tokens_in + written + read + stored:
        tokens_in += read + stored
    # Reasoning is billed as output, but some servers count it beside that, or only in the total.
    if total:
        output = max(written, total - tokens_in)
    else:
        output = written + reasoning if reasoning > written else written
    cached = (
        of_prompt.get("cached_tokens")
        or counts_in(usage.get("prompt_token_details")).get("cached_tokens")  # Mistral
        or counts.get("num_cached_tokens")  # Mistral
        or counts.get("prompt_cache_hit_tokens")  # DeepSeek
        or counts.get("cached_tokens")  # Moonshot and Together
        or read
    )
    return Usage(
        input=tokens_in,
        output=output,
        cached=cached,
        cache_write=of_prompt.get("cache_write_tokens")
        or of_prompt.get("cache_creation_input_tokens")  # Qwen
        or stored,
        reasoning=reasoning or output - written,
        image_input=of_prompt.get("image_tokens", 0),
        image_output=of_response.get("image_tokens", 0),
        audio_input=of_prompt.get("audio_tokens", 0),
        audio_output=of_response.get("audio_tokens", 0),
    )
