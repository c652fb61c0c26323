"""Anthropic's list of models, and its description of one."""

from adapters.formats.anthropic_messages.request import AnthropicFormat
from adapters.formats.model_lists import ModelDescription, ModelList


class AnthropicModels(ModelList, AnthropicFormat):
    name = "anthropic.models"
    page_size_key = "limit"


class AnthropicModel(ModelDescription, AnthropicFormat):
    name = "anthropic.model"
