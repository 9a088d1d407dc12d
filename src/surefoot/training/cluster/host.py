"""What runs in a Ray actor. It starts quickly, since nothing here imports JAX."""

from typing import Any, NamedTuple

from surefoot.envs.python.worker import Share, describe


class Failure(NamedTuple):
    description: bytes


class Host:
    """The body of a Ray actor. An exception is returned as a value, so that the caller can re-raise it."""

    def __init__(self) -> None:
        self._share = Share()

    def answer(self, kind: int, body: bytes) -> bytes | Failure:
        try:
            return self._share.answer(kind, body)
        except Exception as error:
            return Failure(describe(error))

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._share.role, method)(*arguments)
        except Exception as error:
            return Failure(describe(error))

    def close(self) -> None:
        self._share.close()
