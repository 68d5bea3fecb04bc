"""A throwaway PostgreSQL cluster on loopback, from the binaries of Debian's package."""

import contextlib
import getpass
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.servers import free_port


class Postgres:
    """`url` names the default database; `new_database()` gives the URL of an empty one."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"postgresql://runcast@127.0.0.1:{self.port}/postgres"
        self._folder = Path(folder)
        self._names = (f"test{number}" for number in itertools.count())
        # PostgreSQL refuses to run as root. Debian's package makes the user `postgres`.
        self._user = "postgres" if getpass.getuser() == "root" else None
        if self._user:
            shutil.chown(folder, self._user)

    def create(self, **settings):
        self._run("initdb", "-U", "runcast", "-A", "trust", "-E", "UTF8", "--no-sync")
        settings |= {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
        }
        with (self._folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log")

    def stop(self, mode="fast"):
        """The mode `immediate` is a crash: the next start recovers from the write-ahead log."""
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def new_database(self, folder=None):
        """With `folder`, its tables are kept there."""
        name, statements = next(self._names), ["CREATE DATABASE {0}"]
        if folder is not None:
            if self._user:
                shutil.chown(folder, self._user)
            statements = [
                "CREATE TABLESPACE {0} LOCATION '{1}'",
                f"{statements[0]} TABLESPACE {{0}}",
            ]
        for statement in statements:
            self._execute(statement.format(name, folder))
        return self.url.removesuffix("postgres") + name

    def drop_database(self, url):
        name = url.rpartition("/")[2]
        self._execute(f"DROP DATABASE {name} WITH (FORCE)")
        self._execute(f"DROP TABLESPACE IF EXISTS {name}")

    def _execute(self, statement):
        self._run("psql", "--no-psqlrc", self.url, "-c", statement)

    def _run(self, program, *arguments):
        done = subprocess.run(
            [_find(program), *map(str, arguments)],
            user=self._user,
            cwd=self._folder,
            env={"PATH": os.environ["PATH"], "PGDATA": str(self._folder / "data"), "LC_ALL": "C"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{program} failed: {done.stdout}{done.stderr}"


def _find(program):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"))
    found = debian[-1] if debian else shutil.which(program)
    assert found, f"Install PostgreSQL, or put {program} on the PATH."
    return found


@contextlib.contextmanager
def postgres_cluster(**settings):
    """A running cluster. The settings go into postgresql.conf."""
    with tempfile.TemporaryDirectory(prefix="runcast-postgres-") as folder:
        cluster = Postgres(folder)
        cluster.create(**settings)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop("immediate")
