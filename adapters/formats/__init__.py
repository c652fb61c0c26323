"""Wire formats: where the text, the tools and the usage are in the bodies of each model API.

Each API has a folder or a module named after its maker, and none imports another. They build on the other
modules here, starting with `base.py`, and OpenAI's also on `openai_common`. URLs belong to the providers.
"""
