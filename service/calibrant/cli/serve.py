"""`calibrant serve`."""

from typing import Annotated

import typer

commands = typer.Typer()

Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]


@commands.command()
def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Other machines need a key.")
    ] = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, max=64, help="The number of processes.")] = 1,
) -> None:
    """Serve the API and the dashboard."""
    from calibrant.api.server import run_server

    run_server(host, port, workers)
