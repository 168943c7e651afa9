"""A real Postgres in a temporary folder. Run as a script, it says whether one is installed."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import psycopg


def find_binaries():
    packaged = [*Path("/usr/lib/postgresql").glob("*/bin"), *Path("/usr").glob("pgsql-*/bin")]
    on_path = [Path(found).resolve().parent] if (found := shutil.which("initdb")) else []
    folders = (*sorted(packaged, reverse=True), *on_path)
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __init__(self):
        self.port = free_port()
        self._binaries = find_binaries()
        self._folder = Path(tempfile.mkdtemp(prefix="interlock-postgres-"))
        self._names = count()
        self._as_user = []
        if os.geteuid() == 0:  # Postgres refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            # Not subprocess's `user`, which needs a full fork, and gRPC's threads crash in one.
            ids = f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}"
            self._as_user = ["setpriv", *ids, "--clear-groups"]

    def __enter__(self):
        self._run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        try:
            self.crash()
        finally:
            shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -k {self._folder} -c listen_addresses=127.0.0.1"
        self._run("pg_ctl", "start", "-w", "-l", self._folder / "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def new_database(self):
        name = f"test{next(self._names)}"
        server = f"postgresql://postgres@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self._binaries / program, "-D", self._folder / "data", *arguments]
        subprocess.run(
            [*self._as_user, *command], check=True, cwd=self._folder, stdout=subprocess.DEVNULL
        )


if __name__ == "__main__":
    sys.exit(find_binaries() is None)
