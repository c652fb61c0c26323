"""Routes a model request, tries its models in turn, and filters the response."""
