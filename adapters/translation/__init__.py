"""Translation between wire formats, through one neutral form. Start reading at `translator.py`."""
