"""Choosing the model that answers calls which name none."""

from calibrant.operations.registry import audit
from calibrant.operations.registry.author import Author
from calibrant.storage import registry
from calibrant.storage.database import Connection, Database


def is_default(database: Database, name: str) -> bool:
    with database.read() as connection:
        model = registry.find_model(connection, None)
    return model is not None and model.name == name


def make_default(database: Database, name: str, author: Author) -> None:
    """The change goes in the audit trails of both the new default and the old one."""

    def choose(connection: Connection) -> None:
        registry.lock_default(connection)
        model, previous = registry.get_model(connection, name), registry.find_model(connection, None)
        if previous is not None and previous.id == model.id:
            return
        registry.set_default_model(connection, model.id)
        audit.record(connection, model, author, "make_default", None, "Became the default model.")
        if previous is not None:
            summary = f"Ceased to be the default model; {model.name} took over."
            audit.record(connection, previous, author, "make_default", None, summary)

    database.write(choose)
