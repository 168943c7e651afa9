"""Why a stream or a link ends."""

import grpc


class Ended(Exception):
    """Of a stream, as its agent is told."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Broken(Exception):
    """Of a link. Something may have been lost, so the next link starts from nothing."""
