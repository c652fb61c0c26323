"""The parts that OpenAI's formats share: errors, model names, request shapes, usage and translation."""
