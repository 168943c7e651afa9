"""The replicas and gateways."""

from typing import Annotated

from pydantic import Field

from interlock.api.answers import Answer
from interlock.api.requests import Request


class Member(Answer):
    name: str
    """A replica's --http address, or a gateway's --grpc address."""
    kind: str
    """`leader`, `standby` or `gateway`."""
    agents: int
    linked_at: float


class Cluster(Answer):
    cluster_id: str
    epoch: int
    """One more for each new leader."""
    members: list[Member]


class HandoverRequest(Request):
    epoch: Annotated[int, Field(ge=1, strict=True)]
    """The one to end. If it has ended already, nothing happens."""


class GatewayCredentials(Answer):
    cluster_id: str
    token_id: str
    bus_key: str = Field(repr=False)
    """In hexadecimal. It signs the gateway's messages on Redis while its token is valid."""
    certificate: str
    """To show to agents."""
    authority: str
