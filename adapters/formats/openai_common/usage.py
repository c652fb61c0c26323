"""Reads token counts in OpenAI's style, in each of the ways that compatible servers report them."""

from adapters.formats.contract import Usage, count_at


def read_counts(usage: object, prompt: str, completion: str) -> Usage | None:
    """Returns the counts in a `usage` object, or None if it is absent or empty.

    `prompt` and `completion` are the API's words, as in `prompt_tokens` and `output_tokens_details`.
    """
    if not isinstance(usage, dict) or not usage:
        return None
    of_prompt, of_response = usage.get(f"{prompt}_tokens_details"), usage.get(f"{completion}_tokens_details")
    tokens_in, written = count_at(usage, f"{prompt}_tokens"), count_at(usage, f"{completion}_tokens")
    total = count_at(usage, "total_tokens")
    reasoning = count_at(of_response, "reasoning_tokens") or count_at(usage, "reasoning_tokens")
    if not tokens_in and f"{prompt}_tokens" not in usage:  # Some embedding servers give only the total.
        tokens_in = max(0, total - written)
    # Gateways in front of Claude may count the cache beside the prompt, as Anthropic does.
    read, stored = (count_at(usage, f"cache_{each}_input_tokens") for each in ("read", "creation"))
    if total >= tokens_in + written + read + stored:
        tokens_in += read + stored
    # Reasoning is billed as output, but some servers count it beside that, or only in the total.
    if total:
        output = max(written, total - tokens_in)
    else:
        output = written + reasoning if reasoning > written else written
    cached = (
        count_at(of_prompt, "cached_tokens")
        or count_at(usage.get("prompt_token_details"), "cached_tokens")  # Mistral
        or count_at(usage, "num_cached_tokens")  # Mistral
        or count_at(usage, "prompt_cache_hit_tokens")  # DeepSeek
        or count_at(usage, "cached_tokens")  # Moonshot and Together
        or read
    )
    return Usage(
        input=tokens_in,
        output=output,
        cached=cached,
        cache_write=count_at(of_prompt, "cache_write_tokens")
        or count_at(of_prompt, "cache_creation_input_tokens")  # Qwen
        or stored,
        reasoning=reasoning or output - written,
        image_input=count_at(of_prompt, "image_tokens"),
        image_output=count_at(of_response, "image_tokens"),
        audio_input=count_at(of_prompt, "audio_tokens"),
        audio_output=count_at(of_response, "audio_tokens"),
    )
