"""The base of everything that can be stored in a file."""

import dataclasses
from typing import Any, ClassVar, Self


class Part:
    """A frozen dataclass whose constructor checks it. Its class and field names are its stored form."""

    kinds: ClassVar[dict[str, type["Part"]]] = {}
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        Part.kinds.setdefault(cls.__name__, cls)

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def _set(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)
