"""A command's output, as text and as JSON."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

from surefoot.settings import plain


@dataclasses.dataclass(frozen=True)
class Report:
    text: str
    data: Mapping[str, Any]

    def to_json(self) -> str:
        """Strict JSON, in which a number that is not finite is null."""
        return json.dumps(_finite(plain(self.data)), allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
