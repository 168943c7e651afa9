"""The site's own certificate, which is read again whenever its files change."""

import asyncio
import logging
import ssl
from pathlib import Path

from interlock_gateway.listening import CannotStart, RotatingCertificate

_LOOK_EVERY_S = 1.0

log = logging.getLogger("interlock")


class SiteCertificate:
    def __init__(self, chain: Path, key: Path) -> None:
        self._files = key, chain
        try:
            self._pems, self._current = self._load()
        except OSError as error:
            raise CannotStart(f"cannot use --tls-cert and --tls-key: {error}") from None
        self.for_grpc = RotatingCertificate(*self._pems)
        self.for_web = self._current
        # Loading into a context that is in use would leave it broken if the files did not match.
        self.for_web.sni_callback = lambda connection, *_: setattr(
            connection, "context", self._current
        )

    async def follow_forever(self) -> None:
        last_failure = ""
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            try:
                if await asyncio.to_thread(self._read) != self._pems:
                    self._pems, self._current = await asyncio.to_thread(self._load)
                    self.for_grpc.replace(*self._pems)
                    log.info("serving the new certificate in %s", self._files[1])
                last_failure = ""
            except OSError as error:
                if str(error) != last_failure:
                    log.warning("keeping the certificate in use, as the new one fails: %s", error)
                last_failure = str(error)

    def _read(self) -> tuple[bytes, bytes]:
        key, chain = self._files
        return key.read_bytes(), chain.read_bytes()

    def _load(self) -> tuple[tuple[bytes, bytes], ssl.SSLContext]:
        key, chain = self._files
        pems, context = self._read(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(chain, key, password="")  # or OpenSSL would ask the terminal
        if self._read() != pems:
            raise OSError("the files changed while they were read")
        return pems, context
