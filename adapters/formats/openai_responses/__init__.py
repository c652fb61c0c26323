"""OpenAI's Responses API, with its stored responses and its Conversations."""
