"""What goes wrong with a whole document, and with one part of it."""


class BadDocument(Exception):
    """Nothing can be imported."""


class Inexpressible(Exception):
    """One operation or parameter has no descriptor. The rest of the document is still of use."""
