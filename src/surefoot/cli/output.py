"""A command's output, as text and as JSON."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from surefoot.settings import plain


@dataclasses.dataclass(frozen=True)
class Report:
    text: str
    data: Mapping[str, Any]

    def to_json(self) -> str:
        """Strict JSON, in which a number that is not finite is null."""
        return json.dumps(json.loads(json.dumps(plain(self.data)), parse_constant=lambda _: None))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
