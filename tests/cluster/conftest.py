import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import boto3
import httpx
import pytest
from harness import PROJECT, eventually, free_ports, program, server


def answers(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """SeaweedFS, started as the Compose file starts it."""
    folder, ports = tmp_path_factory.mktemp("s3"), free_ports(8)
    variables = {
        "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}",
    }
    names = ("s3.port", "s3.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc")
    options = [f"-{name}={port}" for name, port in zip(names, ports, strict=False)]
    environment = os.environ | variables | {"MASTER_PORT": f"{ports[6]}.{ports[7]}"}
    environment["PATH"] += f":{Path(program('weed')).parent}"
    command = ["sh", PROJECT / "infra/seaweedfs/start.sh", folder, *options, f"-master.port.grpc={ports[7]}"]
    with server([*command, "-master.volumeSizeLimitMB=64"], folder / "log", env=environment) as process:
        eventually(lambda: process.alive() and answers(f"{variables['AWS_ENDPOINT_URL']}/healthz"))
        keys = variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"]
        client = boto3.Session(*keys, region_name="us-east-1").client("s3", endpoint_url=variables["AWS_ENDPOINT_URL"])
        eventually(lambda: client.list_buckets().get("Buckets"))
        yield SimpleNamespace(variables=variables, process=process)


@pytest.fixture
def bucket(s3, monkeypatch):
    for name, value in s3.variables.items():
        monkeypatch.setenv(name, value)
    return f"s3://soyops/{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def postgres():
    as_user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # it refuses to run as root
    (port,), password, programs = free_ports(1), secrets.token_hex(16), Path(program("initdb")).resolve().parent
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "password").write_text(password)
        if as_user:
            shutil.chown(scratch, "nobody")
        options = ["--username=mlflow", f"--pwfile={scratch}/password", "--auth=scram-sha-256", "--encoding=UTF8"]
        subprocess.run(
            [programs / "initdb", "--no-sync", *options, f"{scratch}/db"], check=True, capture_output=True, **as_user
        )
        command = [programs / "postgres", "-D", f"{scratch}/db", "-h", "127.0.0.1", "-p", port, "-k", scratch, "-F"]
        variables = {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "mlflow", "PGPASSWORD": password}
        variables["PGDATABASE"] = "postgres"

        def run(name):
            return subprocess.run(programs / name, env=variables, capture_output=True, text=True, check=False)

        with server(command, Path(scratch, "log"), stop=signal.SIGQUIT, **as_user) as process:
            eventually(lambda: process.alive() and run("pg_isready").returncode == 0)
            yield SimpleNamespace(variables=variables, dump=lambda: run("pg_dump").stdout)


@pytest.fixture(scope="session")
def mlflow(s3, postgres, tmp_path_factory):
    folder, (port,), password = tmp_path_factory.mktemp("mlflow"), free_ports(1), secrets.token_hex(16)
    environment = os.environ | s3.variables | postgres.variables
    environment |= {"MLFLOW_AUTH_ADMIN_PASSWORD": password, "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16)}
    environment |= {
        "SOYOPS_STORAGE": "s3://soyops/unused",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    command, url = ["sh", PROJECT / "infra/mlflow/start.sh", "--port", port], f"http://127.0.0.1:{port}"
    with server(command, folder / "log", env=environment, cwd=folder) as process:
        eventually(lambda: process.alive() and answers(f"{url}/health"))
        login = {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": password}
        yield SimpleNamespace(url=url, variables=login, process=process)
