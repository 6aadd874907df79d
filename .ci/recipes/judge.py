"""The data for the runs, and the checks on what they leave."""

import json
import re
import socket
import ssl
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import typer

app = typer.Typer(pretty_exceptions_enable=False)
NODES = {"10.0.0.2", "10.0.0.3"}


def problem():
    from tests.support.reference import random_problem

    x, y = random_problem(4000, 600)
    # Bytes would be multiplied so fast that one worker would do it all.
    return np.round(10 * x).astype(np.int16), y


@app.command()
def write(copies: int = 1) -> None:
    import zarr

    x, y = problem()
    data = zarr.create_group("data.zarr", overwrite=True)
    data.create_array("X", data=np.tile(x, (copies, 1)), chunks=(100 * copies, 100))
    data.create_array("y", data=np.tile(y, (copies, 1)))


@app.command()
def model(
    alpha: Annotated[float, typer.Option()],
    runs_on: Annotated[str, typer.Option()],
    rows: int | None = None,
    copies: int = 1,
) -> None:
    """model.zarr is the SVD solution, and report.json says that the cluster made it."""
    import ridgedask as rd
    from tests.support.reference import relative_error, svd_ridge

    x, y = problem()
    coef, intercept = svd_ridge(x[:rows], y[:rows], alpha / copies)
    found = rd.load("model.zarr")
    error = max(relative_error(found.coef_, coef), relative_error(found.intercept_, intercept))
    ran_on = json.loads(Path("report.json").read_text())["plan"]["runs_on"]
    print(f"{found.form_} on {ran_on}: {error:.1e} from the SVD solution")
    assert error < 1e-10
    assert re.match(runs_on, ran_on)


def client():
    from distributed import Client

    return Client(scheduler_file="scheduler.json")


@app.command()
def joined() -> None:
    with client() as cluster:
        cluster.wait_for_workers(len(NODES), timeout=120)


@app.command()
def worked() -> None:
    with client() as cluster:
        tasks = cluster.run(lambda dask_worker: (dask_worker.ip, dask_worker.state.executed_count))
    print("Tasks run:", tasks)
    assert {host for host, count in tasks.values() if count} == NODES
    assert all(address.startswith("tls://") for address in tasks)


@app.command()
def ports() -> None:
    """Whatever this host offers to the others is TLS, and turns away a client with no certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations("dask-tls/cert.pem")
    listening = [each.laddr for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
    offered = [each.port for each in listening if each.ip != "127.0.0.1"]
    assert offered
    for port in offered:
        with context.wrap_socket(socket.create_connection((socket.gethostname(), port), timeout=30)) as stream:
            try:
                greeting = stream.recv(1)
            except (ssl.SSLError, ConnectionResetError):
                greeting = b""
        assert not greeting, f"Port {port} answered a client with no certificate."
    print(f"{socket.gethostname()} asks for a certificate on each of its ports, {offered}")


if __name__ == "__main__":
    app()
