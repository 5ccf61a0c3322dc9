"""A real PostgreSQL on loopback, in a temporary folder."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

PASSWORD = "s3cr3t/{p@ss}%"


def find_programs():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Server:
    def __init__(self, programs):
        self._programs, self._folder = programs, Path(tempfile.mkdtemp(prefix="postgresql-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, self._user)
        self._run("initdb", "--username=tuner", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "-E", "UTF8")
        with (self._folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses='127.0.0.1'\nport={self.port}\nunix_socket_directories=''\nfsync=off\n")

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def url(self, database, password=PASSWORD):
        return f"postgresql://tuner:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"

    def create(self, database):
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {database}")
        return self.url(database)

    def start(self):
        if not (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self):
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)
