"""Checking `backend_options` against what a backend declares."""

from collections.abc import Mapping
from typing import Any, get_args

from armlite.backend.contract import Backend
from armlite.backend.declarations import Option
from armlite.errors import listing, require


def check_options(backend: type[Backend], given: object, *, per_network: bool) -> dict[str, Any]:
    require(
        isinstance(given, Mapping),
        f"the options of backend {backend.id!r} must be a dict, not {given!r}",
    )
    assert isinstance(given, Mapping)
    for name, value in given.items():
        require(
            name in backend.options,
            f"backend {backend.id!r} has no option {name!r}; it has {listing(backend.options)}",
        )
        option, subject = backend.options[name], f"option {name!r} of backend {backend.id!r}"
        require(
            option.per_network or not per_network,
            f"{subject} holds for a whole runtime; give it to Runtime(backend_options=)",
        )
        if value is None and option.default is None:
            continue
        types = types_of(option)
        accepted = (*types, int) if float in types else types
        stray_bool = isinstance(value, bool) and bool not in types and object not in types
        require(
            isinstance(value, accepted) and not stray_bool,
            f"{subject} must be {' or '.join(t.__name__ for t in types)}, not {value!r}",
        )
        if option.choices is not None:
            require(
                value in list(option.choices),
                f"{subject} must be one of {listing(option.choices)}, not {value!r}",
            )
    return dict(given)


def types_of(option: Option) -> tuple[type, ...]:
    kind: Any = option.type
    return kind if isinstance(kind, tuple) else get_args(kind) or (kind,)


def with_defaults(backend: type[Backend], given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given.get(name, option.default) for name, option in backend.options.items()}
