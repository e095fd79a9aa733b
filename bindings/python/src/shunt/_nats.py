"""Mboxes across processes, through a NATS server."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, TypedDict, Unpack

from . import _json, _native
from ._calls import Closing, Duration, Handle, positive
from ._environment import Environment
from ._errors import Exists
from ._library import lib
from ._limit import Limit, limit_options
from ._mbox import Mbox
from ._native import nanoseconds, optional_nanoseconds
from ._types import read_as, type_of

File = str | os.PathLike[str] | None


class NatsEventKind(Enum):
    CONNECTED = lib.SHUNT_NATS_CONNECTED
    DISCONNECTED = lib.SHUNT_NATS_DISCONNECTED
    ERROR = lib.SHUNT_NATS_ERROR


@dataclass(frozen=True)
class NatsEvent:
    """Tells of a change in a connection."""

    kind: NatsEventKind
    name: str
    text: str
    unconfirmed: int
    """For a broken connection, how many messages may have been lost."""


@dataclass(frozen=True)
class Stored:
    """The reply to a request that was sent to a durable subject."""

    sequence: int


read_as(
    NatsEvent,
    "shunt_nats_event",
    lambda raw: NatsEvent(NatsEventKind(raw["kind"]), raw["name"], raw["text"], raw["unconfirmed"]),
)
read_as(Stored, "shunt_nats_stored", lambda raw: Stored(raw["sequence"]))


class Import(Closing):
    """Brings the messages of a subject or a durable queue to an mbox."""


class ImportOptions(TypedDict, total=False):
    group: str | None
    """Each message goes to only one of the imports in a group."""
    capacity: int | None
    """How many of its messages may exist in this process at once."""
    max_bytes: int | None
    bare: bool
    """For peers that know nothing of Shunt: what comes with no header is of the only class."""


def subject_token(text: str | bytes) -> str:
    """Makes any text exactly one token of a subject."""
    return _native.subject_token(text.encode() if isinstance(text, str) else text)


class Nats(Handle):
    """A connection to one of `servers`, which are URLs with commas between them. It ends with its environment.

    What crosses it is bytes, a dict or a list as JSON, a class with @shunt.json, and a struct.
    """

    def __init__(
        self,
        env: Environment,
        servers: str,
        *,
        name: str | None = None,
        limit: Limit | None = None,
        events: Mbox[Any] | None = None,
        timeout: Duration | None = None,
        in_background: bool = False,
        only_given_servers: bool = False,
        token: str | None = None,
        username: str | None = None,
        password: str | None = None,
        credentials_file: File = None,
        ca_file: File = None,
        certificate_file: File = None,
        key_file: File = None,
    ) -> None:
        files = {"credentials": credentials_file, "ca": ca_file, "certificate": certificate_file, "key": key_file}
        secrets = {"token": token, "username": username, "password": password}
        # The general error would quote the text.
        if any("\0" in (text or "") for text in [servers, *secrets.values()]):
            raise ValueError("a server's URL or a credential contains a NUL")
        options = {
            "name": name,
            "limit": None if limit is None else limit_options(limit),
            "events": Mbox._raw_or_none(events),
            "timeout_ns": optional_nanoseconds(timeout),
            "flags": (lib.SHUNT_NATS_IN_BACKGROUND if in_background else 0)
            | (lib.SHUNT_NATS_ONLY_GIVEN_SERVERS if only_given_servers else 0),
            **secrets,
            **{f"{use}_file": os.fspath(path) for use, path in files.items() if path is not None},
        }
        self._raw, self._kept = lib.shunt_nats_connect(Environment._raw_of(env), servers, options), env._kept
        self._added: set[type] = set()
        self.add(bytes, *_json.classes)

    def add(self, *classes: type) -> None:
        """Lets structs cross, and classes that got @shunt.json after connecting. Naming one below does that too."""
        for cls in set(classes) - self._added:
            # Another thread may be adding it.
            with suppress(Exists):
                if not type_of(cls).holds_object:
                    lib.shunt_nats_add_plain(self._raw, type_of(cls).handle)
                elif cls is bytes:
                    _native.add_codec(self._raw, type_of(cls), bytes, bytes)
                elif cls in _json.classes:
                    _native.add_codec(self._raw, type_of(cls), _json.encode, partial(_json.decode, cls))
                else:
                    raise TypeError(f"{cls.__name__} cannot cross a network: give it @shunt.json, or send bytes")
            self._added.add(cls)

    def _types(self, classes: Iterable[type]) -> list[_native.Handle]:
        self.add(*(listed := list(classes)))
        return [type_of(cls).handle for cls in listed]

    @property
    def is_connected(self) -> bool:
        return bool(lib.shunt_nats_is_connected(self._raw))

    def flush(self, timeout: Duration | None = None) -> None:
        """Waits until the server has all that was sent before. Raises Network if some of it may be lost."""
        lib.shunt_nats_flush(self._raw, nanoseconds(timeout))

    def subject(
        self,
        subject: str,
        *,
        replies: Iterable[type] = (),
        bare: bool = False,
        packed: bool = False,
        durable: bool = False,
    ) -> Mbox[Any]:
        """An mbox that publishes to `subject`. A reply may have only a class in `replies`."""
        flags = {lib.SHUNT_NATS_BARE: bare, lib.SHUNT_NATS_PACKED: packed, lib.SHUNT_NATS_DURABLE: durable}
        options = {"reply_types": self._types(replies), "flags": sum(flag for flag, is_set in flags.items() if is_set)}
        return Mbox._adopting(lib.shunt_nats_subject(self._raw, subject, options))

    def import_subject(
        self, subject: str, classes: Iterable[type], to: Mbox[Any], **options: Unpack[ImportOptions]
    ) -> Import:
        """Sends what arrives on `subject`, which may have wildcards, to `to`. Only `classes` get in."""
        return self._import(lib.shunt_nats_import_subject, subject, classes, to, options)

    def create_queue(
        self,
        name: str,
        *,
        subject: str | None = None,
        replicas: int | None = None,
        max_messages: int | None = None,
        max_bytes: int | None = None,
    ) -> None:
        """Makes a durable queue, unless there is one with that name."""
        counts = {"replicas": replicas, "max_messages": max_messages, "max_bytes": max_bytes}
        options = {"subject": subject, **{field: positive(field, count) for field, count in counts.items()}}
        lib.shunt_nats_create_queue(self._raw, name, options)

    def import_queue(
        self,
        queue: str,
        classes: Iterable[type],
        to: Mbox[Any],
        *,
        max_deliveries: int | None = None,
        ack_wait: Duration | None = None,
        retry_delay: Duration | None = None,
        **options: Unpack[ImportOptions],
    ) -> Import:
        """Like import_subject(). A message comes again if its handler fails."""
        return self._import(
            lib.shunt_nats_import_queue,
            queue,
            classes,
            to,
            options,
            max_deliveries=positive("max_deliveries", max_deliveries),
            ack_wait_ns=optional_nanoseconds(ack_wait),
            retry_delay_ns=optional_nanoseconds(retry_delay),
        )

    def _import(
        self,
        begin: Callable[..., Any],
        name: str,
        classes: Iterable[type],
        to: Mbox[Any],
        options: ImportOptions,
        **fields: Any,
    ) -> Import:
        if unknown := options.keys() - ImportOptions.__optional_keys__:
            raise TypeError(f"an import has no option {min(unknown)!r}")
        fields.update(
            group=options.get("group"),
            capacity=positive("capacity", options.get("capacity")),
            max_bytes=positive("max_bytes", options.get("max_bytes")),
            flags=lib.SHUNT_NATS_BARE if options.get("bare") else 0,
        )
        made = Import()
        made._keep(begin(self._raw, name, self._types(classes), Mbox._raw_of(to), fields), self._kept)
        return made


class LivePage(Closing):
    """Serves a page that shows an environment, with its metrics and its dump. By default only on this machine.

    `hosts` are the names that it answers to, besides localhost and numeric addresses.
    """

    def __init__(
        self, env: Environment, port: int = 0, *, address: str | None = None, hosts: Iterable[str] = ()
    ) -> None:
        options = {
            "port": port,
            "address": address,
            "hosts": (hosts if isinstance(hosts, str) else ",".join(hosts)) or None,
        }
        self._keep(lib.shunt_page_serve(Environment._raw_of(env), options), env._kept)
        self.url: str = lib.shunt_page_url(self._raw)
        self.port: int = lib.shunt_page_port(self._raw)
