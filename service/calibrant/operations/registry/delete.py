"""`models --delete`: erasing a model with its versions, cases and audit trail."""

from functools import partial

from calibrant.schemas.models import Deleted
from calibrant.storage import orphans, registry
from calibrant.storage.database import Connection, Database


def delete_model(database: Database, name: str) -> Deleted:
    """The model goes at once, so nothing more is stored for it. If stopped, run it again to finish."""

    def drop(connection: Connection) -> bool:
        model = registry.find_model(connection, name, lock=True)
        if model is not None:
            registry.delete_model(connection, model.id)
        return model is not None

    existed = database.write(drop)
    erased = _erase_cases(database)
    if not (existed or erased):
        raise registry.no_such_model(name)
    database.drop_old_pages()
    return Deleted(model=name, cases=erased)


def _erase_cases(database: Database) -> int:
    erased = after = 0
    while True:
        with database.read() as connection:
            batch = orphans.next_orphans(connection, after)
        if not batch:
            return erased
        erased += database.write(partial(orphans.delete_orphans, seqs=batch))
        after = batch[-1]
        database.let_others_write()
