"""The errors for a whole document, and for one part of it."""


class BadDocument(Exception):
    """The document is so faulty that nothing can be imported from it."""


class Inexpressible(Exception):
    """One operation or parameter has no descriptor. The rest of the document is still of use."""

    def __init__(self, message: str, place: object = None) -> None:
        super().__init__(message)
        self.place = place
        """The object of the document that has the fault, or the `BadValue`, if that is known."""
