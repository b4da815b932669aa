"""The base of everything that can be stored in a file."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any, ClassVar, Self, TypeVar
from weakref import WeakKeyDictionary

from eventsnn.checks import one_of, real_number, whole_number
from eventsnn.errors import ModelError

_Result = TypeVar("_Result")


def cached_with_part(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """`functools.cache` for a function of a part and some settings, for as long as that part lives."""
    results: WeakKeyDictionary[Part, dict[Any, _Result]] = WeakKeyDictionary()

    @wraps(function)
    def cached(part: "Part", *settings: Any) -> _Result:
        found = results.setdefault(part, {})
        if settings not in found:
            found[settings] = function(part, *settings)
        return found[settings]

    return cached


class FrozenDict(dict[str, Any]):
    """A dictionary that refuses changes, which would bypass the checks of the part that holds it."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("A network does not change, nor do its parts. Make another with its replace(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


class Part:
    """A frozen dataclass whose constructor checks it. Its class and field names are its stored form."""

    kinds: ClassVar[dict[str, type["Part"]]] = {}
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, stored: bool = True) -> None:
        if stored:
            Part.kinds.setdefault(cls.__name__, cls)

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        # Python's own error would not say which names exist.
        for name in keywords:
            one_of(f"A keyword of {cls.__name__}", name, cls._keywords())
        return super().__new__(cls)

    @classmethod
    @cache
    def _keywords(cls) -> dict[str, None]:
        return dict.fromkeys(field.name for field in dataclasses.fields(cls))

    @classmethod
    def _from_stored(cls, fields: dict[str, Any]) -> Self:
        """Build it from a file's fields. A kind whose checks have grown stricter migrates them here."""
        return cls(**fields)

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Copying and unpickling give writable arrays, which the constructor freezes again.
        type(self).__init__(self, **{name: state[name] for name in self._keywords() if name in state})

    def _set(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _mapping(self, name: str) -> Mapping[str, Any]:
        if not isinstance(given := getattr(self, name), Mapping | None):
            raise ModelError(
                f"{type(self).__name__} {name} is a {type(given).__name__}. Give a dictionary by name."
            )
        return given or {}

    def _whole(self, name: str, *bounds: Any) -> None:
        self._set(**{name: whole_number(f"{type(self).__name__} {name}", getattr(self, name), *bounds)})

    def _real(self, name: str, *bounds: Any, above: bool = False) -> None:
        what = f"{type(self).__name__} {name}"
        self._set(**{name: real_number(what, getattr(self, name), *bounds, above=above)})
