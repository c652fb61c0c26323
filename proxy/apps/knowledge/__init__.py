"""The knowledge base: documents that an operator adds, and that agents search with a built-in tool.

Its stores and parsers are imported only if it is configured.
"""
