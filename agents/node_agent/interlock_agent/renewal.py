"""Keeps the later certificates that the server sends. No push or report waits for it."""

import functools
import logging
import math
import time
from dataclasses import replace
from pathlib import Path

from interlock_agent.certificate import expiry, proven_names
from interlock_agent.errors import CannotRun
from interlock_agent.files import host_folder
from interlock_agent.identity import load_identity, sole_writer, write_identity
from interlock_agent.waiting import Alarm, Worker

RETRY_S = 600.0
"""The server does not send a certificate again on a stream that has answered it."""

log = logging.getLogger("interlock.agent")


class Renewal:
    def __init__(self, state_dir: Path, host: str) -> None:
        self._state_dir = state_dir
        self._host = host
        self._offered: tuple[bytes, bytes] | None = None
        self._alarm = Alarm()

    def offer(self, key: bytes, certificate: bytes) -> None:
        """`key` opened the stream that has brought it."""
        if (key, certificate) != self._offered:
            self._offered = key, certificate
            self._alarm.ring()

    async def run(self) -> None:
        try:
            while True:
                await self._alarm.wait()
                assert self._offered
                work = functools.partial(renew, self._state_dir, self._host, *self._offered)
                try:
                    await _worker().call(work)
                except ValueError as error:
                    log.error("ignoring the new certificate for %s: %s", self._host, error)
                except (OSError, CannotRun) as error:
                    log.error("cannot save the new certificate for %s: %s", self._host, error)
                    self._alarm.set(time.monotonic() + RETRY_S)
        finally:
            self._alarm.set(math.inf)


def renew(state_dir: Path, host: str, key: bytes, certificate: bytes) -> None:
    """Does nothing if the host's key is now another, or if its certificate lasts as long.

    Raises ValueError if the server would not take this one, and OSError or UnreadableIdentity.
    """
    folder = host_folder(state_dir, host)
    with sole_writer(folder):
        saved = load_identity(state_dir, host)
        if saved is None or saved.key != key:
            return
        if (end := expiry(certificate)) <= expiry(saved.certificate):
            return
        names = proven_names(key, certificate, saved.authority, folder)
        if names != proven_names(key, saved.certificate, saved.authority, folder):
            raise ValueError("it names another host")
        write_identity(folder, replace(saved, certificate=certificate))
    log.info("this host's certificate is renewed until %s UTC", f"{end:%Y-%m-%d %H:%M}")


@functools.cache
def _worker() -> Worker:
    """One for all of an emulator's hosts, and none until the first renewal."""
    return Worker("renewal")
