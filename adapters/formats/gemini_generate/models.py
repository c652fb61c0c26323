"""Gemini's list of models, and its description of one."""

from adapters.formats.gemini_generate.request import GeminiFormat
from adapters.formats.model_lists import ModelDescription, ModelList


class GeminiModels(ModelList, GeminiFormat):
    name = "gemini.models"
    page_size_key = "pageSize"


class GeminiModel(ModelDescription, GeminiFormat):
    name = "gemini.model"
