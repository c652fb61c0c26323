"""A place where each feature keeps its own objects, by their types."""

from typing import TYPE_CHECKING, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:

    class State:
        def __getitem__(self, kind: type[T]) -> T: ...
        def __setitem__(self, kind: type[T], value: T) -> None: ...
        def get(self, kind: type[T]) -> T | None: ...

else:

    class State(dict):
        """Holds one object of each type. `state[Kind]` makes the object if there is none, and `get` does not.

        A feature's types are its own, so no other feature can reach its objects.
        """

        def __missing__(self, kind: type[T]) -> T:
            made = self[kind] = kind()
            return made
