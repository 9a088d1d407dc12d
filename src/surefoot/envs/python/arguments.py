"""Converting `env_kwargs` that were typed as text, where the environment expects a number or a boolean."""

from __future__ import annotations

import contextlib
import inspect
import numbers
import re
from collections.abc import Mapping
from typing import Any

from surefoot.errors import SurefootError

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_EXAMPLES = {"float": 1.5, "int": 1, "bool": True}


def examples_in(creator: Any) -> dict[str, Any]:
    """An example value for each parameter, from its default or annotation. A class's bases are searched too."""
    found: dict[str, Any] = {}
    for function in [cls.__init__ for cls in creator.__mro__] if isinstance(creator, type) else [creator]:  # type: ignore[misc]
        with contextlib.suppress(TypeError, ValueError):  # One from a compiled extension may have no signature.
            for name, parameter in inspect.signature(function).parameters.items():
                found.setdefault(name, _example(parameter))
    return found


def as_meant(kwargs: Mapping[str, Any], examples: Mapping[str, Any]) -> dict[str, Any]:
    """Convert strings to the types of `examples`. Left as a string, "false" would count as true."""
    return {
        name: _read(name, value, examples.get(name)) if isinstance(value, str) else value
        for name, value in kwargs.items()
    }


def _example(parameter: inspect.Parameter) -> Any:
    hint = parameter.annotation
    words = set(re.findall(r"\w+", hint if isinstance(hint, str) else inspect.formatannotation(hint)))
    if words & {"str", "Literal", "Any"}:
        return ""
    if isinstance(parameter.default, str | numbers.Real):
        return parameter.default
    is_plain = words <= {*_EXAMPLES, "None", "NoneType", "Optional", "Union", "typing"}
    return next((example for word, example in _EXAMPLES.items() if is_plain and word in words), None)


def _read(name: str, text: str, example: Any) -> Any:
    word = text.strip().lower()
    if isinstance(example, bool):
        if word not in _FLAGS:
            raise SurefootError(f"env_kwargs gives {name} as {text!r}, where a flag is wanted. Give true or false.")
        return _FLAGS[word]
    if not isinstance(example, numbers.Real):
        return text
    with contextlib.suppress(ValueError):
        number = float(word)
        return int(number) if isinstance(example, numbers.Integral) and number.is_integer() else number
    if re.match(r"[-+.]?\d", word):
        raise SurefootError(
            f"env_kwargs gives {name} as {text!r}, where a number is wanted. Write it with a decimal point, and with "
            "no unit or thousands separator."
        )
    return text  # A word such as "auto" may have a meaning there.
