"""The Python client. It loads no numerical library."""

from calibrant.client.clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
