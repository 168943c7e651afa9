"""Which of the server's addresses an agent tries next, and how soon."""

import hashlib
import random
from collections.abc import Iterable

FIRST_RETRY_S = 0.2
LONGEST_RETRY_S = 5.0


class Rota:
    """Goes through the addresses in rounds, and backs off only between rounds.

    Each host ranks them by a hash of its own name and theirs. So a fleet spreads evenly, the hosts
    of a lost address spread over all the others, and a new address moves only its own share.
    """

    def __init__(self, host: str, addresses: Iterable[str]) -> None:
        def rank(address: str) -> bytes:
            return hashlib.sha256(f"{address} {host}".encode()).digest()

        self._order = sorted(addresses, key=rank)
        self._untried = self._order
        self._backoff_s = FIRST_RETRY_S

    @property
    def address(self) -> str:
        return self._untried[0]

    def move_on(self, lasted_s: float) -> float:
        """After an attempt whose stream was up for so long. Returns the pause before the next."""
        lost, pause_s = self.address, FIRST_RETRY_S
        if lasted_s > LONGEST_RETRY_S:
            self._untried = sorted(self._order, key=lambda address: address == lost)
            self._backoff_s = 2 * FIRST_RETRY_S
        elif len(self._untried) > 1:
            self._untried = self._untried[1:]
        else:
            self._untried, pause_s = self._order, self._backoff_s
            self._backoff_s = min(2 * pause_s, LONGEST_RETRY_S)
        return jittered(pause_s)


def jittered(pause_s: float) -> float:
    return random.uniform(0.5, 1) * pause_s
