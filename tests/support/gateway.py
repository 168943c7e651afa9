"""A real `interlock gateway` process."""

import os
import signal
import subprocess

import httpx

from support.postgres import free_port
from support.server import INTERLOCK, eventually


class Gateway:
    def __init__(self, folder, servers, redis_url, *flags, token=None):
        self.grpc, self._http = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self._log_file = folder / f"gateway-{self.grpc.rpartition(':')[2]}.log"
        self._env = {"INTERLOCK_TOKEN": token} if token else {}
        self._command = [
            *(*INTERLOCK, "gateway", "--server", ",".join(server.url for server in servers)),
            *("--redis", redis_url, "--grpc", self.grpc, "--http", self._http),
            *(*flags, *([] if token else ["--no-auth"])),
        ]
        self.process = None

    def launch(self):
        with self._log_file.open("a") as log:
            self.process = subprocess.Popen(self._command, stderr=log, env=os.environ | self._env)

    def start(self):
        self.launch()
        eventually(self._is_linked, 120)
        return self

    def _is_linked(self):
        assert self.process.poll() is None, self.log()
        return "linked to the leader" in self.log()

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(30)

    def log(self):
        return self._log_file.read_text()

    def metrics(self):
        return httpx.get(f"http://{self._http}/metrics").text
