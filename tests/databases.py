"""Databases that score a table, among them PostgreSQL and MariaDB servers on a socket in a temporary folder.

A server that is not installed skips its tests, unless FASTLOGIT_TEST_SERVERS=1 requires it.
"""

import glob
import importlib.util
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

SERVER_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"))[::-1]])


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def execute(self, sql):
        cursor = self.connection if self.dialect == "duckdb" else self.connection.cursor()
        cursor.execute(sql)
        return cursor.fetchall() if cursor.description else None

    def load(self, frame, **types):
        """As the table t. In DuckDB a missing float is NaN, where the others have NULL."""
        quote, mark = "`" if self.dialect == "mysql" else '"', "%s" if self.dialect in ("mysql", "postgres") else "?"
        arrays = {
            name: pa.array(column, from_pandas=self.dialect != "duckdb" or column.dtype.kind != "f")
            for name, column in frame.items()
        }
        rows = list(zip(*(array.to_pylist() for array in arrays.values()), strict=True))
        own = [
            f"{quote}{name.replace(quote, 2 * quote)}{quote} {types.get(name) or _type_of(column)}"
            for name, column in zip(arrays, zip(*rows, strict=True), strict=True)
        ]
        self.execute("DROP TABLE IF EXISTS t")
        self.execute(f"CREATE TABLE t (position_ INTEGER, {', '.join(own)})")
        cursor = self.connection if self.dialect == "duckdb" else self.connection.cursor()
        values = ", ".join([f"({', '.join([mark] * (1 + len(own)))})"] * len(rows))
        cursor.execute(f"INSERT INTO t VALUES {values}", [cell for at, row in enumerate(rows) for cell in (at, *row)])

    def select(self, sql):
        listed = ", ".join(sql.values()) if isinstance(sql, dict) else sql
        rows = self.execute(f"SELECT {listed} FROM t ORDER BY position_")
        assert {type(cell) for row in rows for cell in row} <= {float, type(None)}
        return np.array(rows, float)

    def read(self):
        """The table, as a client would get it to fit on."""
        (cursor := self.connection.cursor()).execute("SELECT * FROM t ORDER BY position_")
        return pd.DataFrame(list(cursor.fetchall()), columns=[each[0] for each in cursor.description]).iloc[:, 1:]


def _type_of(cells):
    kind = next((type(cell) for cell in cells if cell is not None), str)
    return {str: "TEXT", bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE PRECISION"}[kind]


def _programs(driver, *names):
    found = [shutil.which(name, path=SERVER_PATH) for name in names]
    if not (all(found) and importlib.util.find_spec(driver)):
        give_up = pytest.fail if os.environ.get("FASTLOGIT_TEST_SERVERS") == "1" else pytest.skip
        give_up(f"needs {', '.join(names)} and the package {driver}")
    return found


@contextmanager
def _served(prepare, serve, connect):
    """The commands' {} is the folder. Neither server will run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, open(log := Path(folder, "log"), "w") as output:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": output, "stderr": output}
        assert not subprocess.call([word.format(folder) for word in prepare], **options), log.read_text()
        with subprocess.Popen([word.format(folder) for word in serve], **options) as server:
            try:
                for _ in range(1200):
                    try:
                        connection = connect(folder)
                        break
                    except Exception:  # each driver has its own for a server that is not ready
                        assert server.poll() is None, log.read_text()
                        time.sleep(0.1)
                else:
                    pytest.fail(log.read_text())
                with closing(connection):
                    yield connection
            finally:
                server.terminate()


def _postgres():
    initdb, server = _programs("pg8000", "initdb", "postgres")
    import pg8000

    def connect(folder):
        connection = pg8000.connect("tester", unix_sock=f"{folder}/.s.PGSQL.5432", database="postgres")
        connection.autocommit = True
        return connection

    prepare = [initdb, "-D", "{}/data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
    return _served(prepare, [server, "-D", "{}/data", "-k", "{}", "-h", "", "-p", "5432", "-F"], connect)


def _mariadb():
    [server] = _programs("pymysql", "mariadbd")
    import pymysql

    def connect(folder):
        connection = pymysql.connect(unix_socket=f"{folder}/socket", user="root", autocommit=True)
        connection.query("CREATE DATABASE scores CHARACTER SET utf8mb4")  # whose collation ignores case and accents
        connection.select_db("scores")
        return connection

    # With no accounts, it needs no system tables. Only the folder's owner can reach the socket.
    serve = [server, "--no-defaults", "--datadir={}/data", "--socket={}/socket", "--skip-networking"]
    serve += ["--skip-grant-tables", "--skip-innodb", "--default-storage-engine=MyISAM"]
    return _served(["mkdir", "{}/data"], serve, connect)


CONNECTIONS = {
    "sqlite": lambda: closing(sqlite3.connect(":memory:")),
    "duckdb": lambda: duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}),
    "postgres": _postgres,
    "mysql": _mariadb,
}
