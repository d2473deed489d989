"""A new PostgreSQL and a new MongoDB, from conda-forge."""

import os
import secrets
import signal
import subprocess
from typing import Any

import psycopg
from pymongo import MongoClient

from examples.harness import install
from examples.harness.stage import HOST, Stage, listens

# PostgreSQL refuses to run as root. In a user namespace, root's files are another user's own.
NOT_AS_ROOT = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []


def start_postgres(stage: Stage) -> psycopg.Connection:
    """Gives a connection of the superuser's, which commits each statement."""
    programs, data = install.programs("postgresql", "18.6"), stage.path("postgres")
    port, password = stage.port(), stage.path("postgres-password")
    password.touch(0o600)
    password.write_text(secrets.token_hex())
    options = ["--username=postgres", "--auth=scram-sha-256", f"--pwfile={password}"]
    options += ["--no-sync", "--no-locale", "--encoding=UTF8"]
    stage.start("initdb", [*NOT_AS_ROOT, programs / "initdb", *options, data]).wait()

    settings = [f"--listen_addresses={HOST}", f"--port={port}", "--unix_socket_directories="]
    settings += ["--wal_level=logical", "--dynamic_shared_memory_type=mmap"]
    server = stage.start("postgres", [*NOT_AS_ROOT, programs / "postgres", "-D", data, *settings])
    # Then it ends its own processes, and frees its shared memory.
    stage.cleanup.callback(server.stop, signal.SIGQUIT)
    ask = [str(programs / "pg_isready"), "--quiet", f"--host={HOST}", f"--port={port}"]
    stage.until("PostgreSQL is ready", lambda: subprocess.call([*ask, "--username=postgres"]) == 0)
    connection = psycopg.connect(
        host=HOST, port=port, user="postgres", password=password.read_text(), autocommit=True
    )
    stage.cleanup.callback(connection.close)
    return connection


def start_mongodb(stage: Stage) -> tuple[str, MongoClient[dict[str, Any]]]:
    """Gives its URI, and a client."""
    programs, data = install.programs("mongodb", "8.3.7"), stage.path("mongodb")
    port = stage.port()
    data.mkdir()
    options = [f"--bind_ip={HOST}", f"--port={port}", "--nounixsocket", f"--dbpath={data}"]
    stage.start("mongodb", [programs / "mongod", *options, "--wiredTigerCacheSizeGB=0.25"])
    stage.until("MongoDB listens", lambda: listens(port))
    uri = f"mongodb://{HOST}:{port}"
    return uri, stage.cleanup.enter_context(MongoClient(uri))
