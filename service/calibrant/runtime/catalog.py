"""The versions that this worker can answer with. A new one is loaded before the old one retires."""

import gc
import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import NamedTuple

from calibrant.domain.estimator import Scorer, Unloadable
from calibrant.domain.model import Model
from calibrant.domain.version import Version
from calibrant.errors import CalibrantError
from calibrant.operations.registry.serving import Served, load_model, load_stored_scorer
from calibrant.storage import registry
from calibrant.storage.database import Damaged, Database

_log = logging.getLogger(__name__)

# A version that nobody has asked for by number for this long is freed.
_PINNED_SECONDS = 600

Choice = tuple[str | None, int | None]  # a request's model and version


class _Entry(NamedTuple):
    version: Version | None  # None if it could not be read, and then `scorer` holds the failure
    scorer: Future[Scorer] | None

    @property
    def settled(self) -> bool:
        return self.scorer is None or self.scorer.done()

    @property
    def failure(self) -> BaseException | None:
        return self.scorer.exception() if self.scorer and self.scorer.done() else None

    def served_for(self, model: Model) -> Served:
        assert self.version is not None
        return Served(model, self.version, self.scorer.result() if self.scorer else None)


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._loader = ThreadPoolExecutor(2, thread_name_prefix="loader")
        self._refreshing = threading.Lock()
        self._models: list[Model] = []
        self._default_id: int | None = None
        self._entries: dict[tuple[int, int], _Entry] = {}
        self._pinned_at: dict[tuple[int, int], float] = {}
        self._served: dict[Choice, Served] = {}
        self.warm = False  # every active and shadow version has been loaded or refused, at least once

    def find(self, choice: Choice) -> Served | None:
        """Returns a loaded version without blocking. After None, `load` loads it or raises the cause."""
        served = self._served.get(choice)
        if served is not None and choice[1] is not None:
            self._pinned_at[served.model.id, choice[1]] = time.monotonic()
        return served

    def load(self, choice: Choice) -> Served:
        name, number = choice
        with self._refreshing:
            model = load_model(self._database, name)
            entry = self._entry(model, number or model.active_version)
            if number is not None:
                self._pinned_at[model.id, number] = time.monotonic()
        if entry.scorer is not None:
            wait([entry.scorer])
        if entry.failure is not None:
            raise entry.failure.with_traceback(None)
        self.refresh()
        return self._served.get((model.name, number or model.active_version)) or entry.served_for(model)

    def load_version(self, name: str, number: int) -> Served:
        """Serves as an operation's `Loader`, so that a worker loads no version twice."""
        return self.load((name, number))

    def refresh(self) -> None:
        with self._refreshing:
            with self._database.read() as connection:
                self._models = registry.list_models(connection)
                self._default_id = registry.default_model_id(connection)
            # `find` takes no lock, so the pins are read from copies.
            oldest = time.monotonic() - _PINNED_SECONDS
            self._pinned_at = {key: at for key, at in self._pinned_at.copy().items() if at > oldest}
            scoring = [
                self._entry(model, number)
                for model in self._models
                for number in filter(None, (model.active_version, model.shadow_version))
            ]
            self._entries = {
                (model.id, number): self._entry(model, number)
                for model in self._models
                for number in self._kept_versions(model)
            }
            self._served = self._choices()
            self.warm = self.warm or all(entry.settled for entry in scoring)

    def refused(self) -> dict[str, str]:
        """Why each model that cannot answer cannot."""
        entries = self._entries
        active = {model.name: entries.get((model.id, model.active_version)) for model in self._models}
        return {name: str(entry.failure) for name, entry in active.items() if entry and entry.failure}

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)

    def _kept_versions(self, model: Model) -> set[int]:
        """The newest and the previous one stand by, so that a promotion or rollback waits for no loading."""
        pinned = {number for model_id, number in self._pinned_at.copy() if model_id == model.id}
        return {*model.activations[-2:], model.latest_version, *filter(None, [model.shadow_version]), *pinned}

    def _entry(self, model: Model, number: int) -> _Entry:
        entry = self._entries.get((model.id, number))
        if entry is None or _is_transient(entry.failure):
            entry = self._read_entry(model, number)
            self._entries = self._entries | {(model.id, number): entry}
        return entry

    def _read_entry(self, model: Model, number: int) -> _Entry:
        """A version that cannot be read fails alone, so that the others go on being served."""
        try:
            with self._database.read() as connection:
                version = registry.get_version(connection, model.id, number)
        except Exception as error:
            if number > model.latest_version:
                raise
            refused: Future[Scorer] = Future()
            refused.set_exception(_refusal(model, number, error))
            return _Entry(None, refused)
        return _Entry(version, self._scorer(model, version))

    def _scorer(self, model: Model, version: Version) -> Future[Scorer] | None:
        if version.estimator is None:
            return None
        for (model_id, _), entry in self._entries.items():
            same = entry.version is not None and entry.version.scores_of == version.scores_of
            if model_id == model.id and same and not _is_transient(entry.failure):
                return entry.scorer
        return self._loader.submit(self._load_scorer, model, version)

    def _load_scorer(self, model: Model, version: Version) -> Scorer:
        assert version.estimator is not None
        try:
            scorer = load_stored_scorer(self._database, model, version.estimator)
        except Exception as error:
            raise _refusal(model, version.number, error) from None
        gc.collect()  # or some request would pay for scanning all that loading left behind
        _log.info("Loaded version %d of %s on the %s path.", version.number, model.name, scorer.path)
        return scorer

    def _choices(self) -> dict[Choice, Served]:
        choices: dict[Choice, Served] = {}
        for model in self._models:
            loaded: dict[int | None, Served] = {
                number: entry.served_for(model)
                for (model_id, number), entry in self._entries.items()
                if model_id == model.id and entry.settled and not entry.failure
            }
            outgoing = self._served.get((model.name, None))
            if model.active_version in loaded:
                shadow = loaded.get(model.shadow_version)
                loaded[None] = loaded[model.active_version] = replace(
                    loaded[model.active_version], shadow=shadow
                )
            elif (
                outgoing
                and outgoing.model.id == model.id
                and not self._entry(model, model.active_version).settled
            ):
                loaded[None] = Served(model, outgoing.version, outgoing.scorer)
            for name in (model.name, None) if model.id == self._default_id else (model.name,):
                choices |= {(name, number): served for number, served in loaded.items()}
        return choices


def _refusal(model: Model, number: int, error: Exception) -> CalibrantError:
    """Unless the database is merely away, whatever stopped a version from loading will do so again."""
    if not isinstance(error, CalibrantError) or isinstance(error, Damaged):
        error = Unloadable(
            f"Version {number} cannot be read from the database ({type(error).__name__}). Roll back or "
            "promote another version, or restore a backup."
        )
    if not _is_transient(error):
        _log.error("Refused version %d of %s: %s", number, model.name, error.detail)
    return error


def _is_transient(failure: BaseException | None) -> bool:
    return isinstance(failure, CalibrantError) and failure.code == "database_unavailable"
