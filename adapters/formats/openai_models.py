"""OpenAI's list of models, and its description of one."""

from adapters.formats.model_lists import ModelDescription, ModelList
from adapters.formats.openai_common.base import OpenAIFormat


class OpenAIModels(ModelList, OpenAIFormat):
    name = "openai.models"


class OpenAIModel(ModelDescription, OpenAIFormat):
    name = "openai.model"
