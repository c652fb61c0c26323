"""Gemini's `generateContent` API, with its token count, its embeddings and its list of models."""
