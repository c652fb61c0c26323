"""The neutral form through which formats are translated, and the translator. Start at `translator.py`.

Each format's folder has its own half of a translation, in `translate_request.py` and `translate_response.py`.
"""
