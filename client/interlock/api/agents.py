"""What a host's agent reports and holds. Like every answer, these accept unknown fields."""

from interlock.api.answers import Answer


class Traffic(Answer):
    """Since the agent's last full report."""

    mean_gbps: float
    peak_gbps: float


class Pcie(Answer):
    speed: float
    """GT/s."""
    max_speed: float
    width: int
    max_width: int


class PriorityTraffic(Answer):
    priority: int
    sent: Traffic | None
    received: Traffic | None
    pauses_sent: int | None
    """Since the agent started. Null where PFC is off."""
    pauses_received: int | None
    paused_s: float | None


class QueuePairOwner(Answer):
    pid: int
    command: str
    job: str
    states: dict[str, int]


class CeilingRange(Answer):
    min_gbps: float
    max_gbps: float


class HeldLane(Answer):
    dscp: int
    jobs: list[str]
    guarantee_gbps: float
    ceiling_gbps: float | None
    """What the server asks for."""
    held_gbps: float | None
    """What the agent read back, or, if it only observes, would have set."""
    enforcement: str
    problem: str | None


class Nic(Answer):
    nic: str
    state: str
    gbps: float | None
    """Null if the agent cannot tell."""
    nominal_gbps: float
    link_layer: str
    sent: Traffic | None
    received: Traffic | None
    counters: dict[str, int]
    """How far each has risen since the agent started."""
    saturated: list[str]
    pcie: Pcie | None
    priorities: list[PriorityTraffic]
    owners: list[QueuePairOwner]
    ceilings: CeilingRange | None
    """Those that the device can hold, if any."""
    lanes: list[HeldLane]


class Agent(Answer):
    host: str
    version: str
    enforcer: str
    connected_at: float
    reported_at: float | None
    up_to_date: bool
    """It follows the server's latest desired state."""
    error: str | None
    """Why it holds less than it is asked to."""
    nics: list[Nic]


class HostCertificate(Answer):
    certificate: str
    authority: str
    """The certificate by which the agent knows the server."""
    expires_at: float
