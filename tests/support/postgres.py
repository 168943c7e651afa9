"""A real Postgres in a temporary folder."""

import os
import pwd
import random
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import count, cycle
from pathlib import Path

import psycopg


def find_binaries():
    packaged = [*Path("/usr/lib/postgresql").glob("*/bin"), *Path("/usr").glob("pgsql-*/bin")]
    on_path = [Path(found).resolve().parent] if (found := shutil.which("initdb")) else []
    folders = (*sorted(packaged, reverse=True), *on_path)
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


def _own_ports():
    """Under those that the kernel hands out, and apart from other workers', since a server may
    bind its port seconds after it was chosen.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = list(range(20_000 + worker % 8, 32_000, 8))
    random.SystemRandom().shuffle(ports)
    return cycle(ports)


_PORTS = _own_ports()


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(_PORTS))) as probe:
            return probe.getsockname()[1]


class Postgres:
    def __init__(self, disk_mb=None, log_file=None, port=None):
        """With `disk_mb`, its data is on a tmpfs of that size, which only root can mount.

        Its log is copied to `log_file` at the end.
        """
        self.port = port or free_port()
        self._binaries = find_binaries()
        self._folder = Path(tempfile.mkdtemp(prefix="interlock-postgres-"))
        self._disk, self._disk_mb = self._folder / "disk", disk_mb
        self._log, self._log_copy = self._folder / "log", log_file
        self._names = count()
        self._as_user = []
        self._owner = os.geteuid(), os.getegid()
        if os.geteuid() == 0:  # Postgres refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._owner = nobody.pw_uid, nobody.pw_gid
            # Not subprocess's `user`, which needs a full fork, and gRPC's threads crash in one.
            ids = f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}"
            self._as_user = ["setpriv", *ids, "--clear-groups"]

    def __enter__(self):
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, self._folder)
            self._disk.mkdir()
            if self._disk_mb:
                mount = ["mount", "-t", "tmpfs", "-o", f"size={self._disk_mb}m", "tmpfs"]
                subprocess.run([*mount, self._disk], check=True)
                undo.callback(subprocess.run, ["umount", "--lazy", self._disk], check=True)
            for folder in (self._folder, self._disk):
                os.chown(folder, *self._owner)
            # Small segments, so that a full disk also strikes the write-ahead log.
            wal = ["--wal-segsize=1"] if self._disk_mb else []
            self._run(
                "initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C", "-N", *wal
            )
            if self._log_copy:
                undo.callback(shutil.copyfile, self._log, self._log_copy)
            undo.callback(self._run, "pg_ctl", "stop", "-m", "immediate", check=False)
            self.start()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def start(self):
        options = f"-p {self.port} -k {self._folder} -c listen_addresses=127.0.0.1"
        self._run("pg_ctl", "start", "-w", "-l", self._log, "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def fill_disk(self):
        assert self._disk.is_mount(), "only its own tmpfs may be filled"
        with open(self._disk / "ballast", "ab") as ballast:
            if free := shutil.disk_usage(self._disk).free:
                with suppress(OSError):  # Postgres took some of it first
                    os.posix_fallocate(ballast.fileno(), ballast.tell(), free)

    def free_disk(self):
        (self._disk / "ballast").unlink(missing_ok=True)

    def failed_writes(self):
        return self._log.read_text().count("No space left on device")

    def revive(self):
        """Waits until it answers. Without room for its log, it may have given up for good."""
        while True:
            with suppress(psycopg.OperationalError):
                return psycopg.connect(f"{self._server}/postgres").close()
            if self._run("pg_ctl", "status", check=False).returncode:
                self.start()
            time.sleep(0.1)

    def new_database(self):
        name = f"test{next(self._names)}"
        with psycopg.connect(f"{self._server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._server}/{name}"

    @property
    def _server(self):
        return f"postgresql://postgres@127.0.0.1:{self.port}"

    def _run(self, program, *arguments, check=True):
        command = [self._binaries / program, "-D", self._disk / "data", *arguments]
        return subprocess.run(
            [*self._as_user, *command], check=check, cwd=self._folder, stdout=subprocess.DEVNULL
        )
