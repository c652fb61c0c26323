"""What goes wrong with a whole document, and with one part of it."""


class BadDocument(Exception):
    """Nothing can be imported."""


class Inexpressible(Exception):
    """One operation or parameter has no descriptor. The rest of the document is still of use."""

    def __init__(self, message: str, place: object = None) -> None:
        super().__init__(message)
        self.place = place
        """The object of the document that has the fault, or the `BadValue`, if that is known."""
