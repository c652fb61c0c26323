"""OpenAI's Chat Completions API, and the legacy completions that stream in the same chunks."""
