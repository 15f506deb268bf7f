"""Decode a value that many items take, such as a model, once for as long as no node mutates it."""

from dataclasses import dataclass
from typing import Any

from ..cache.digests import hash_bytes
from ..cache.packs import KEY_SIZE, Key
from ..cache.store import Namespace
from ..plugin.codec import Serializer, has_remote_path

MIN_CAPACITY = 8
# Encoding a larger value can take longer than the call. It is checked after its 1st, 2nd, 4th,
# 8th... use by each step.
MAX_ALWAYS_CHECKED_BYTES = 4 << 20


@dataclass
class SharedValue:
    value: Any
    trace: Key
    size_bytes: int
    digest: Key | None = None
    """Of its encoding, from before a third-party node first received it."""


class SharedValues:
    def __init__(self, serializer: Serializer, fit_count: int) -> None:
        self._serializer = serializer
        self._capacity = max(MIN_CAPACITY, fit_count)
        self._values: dict[tuple[Key, tuple[str, ...]], SharedValue] = {}
        self._mutated_keys: set[tuple[Key, tuple[str, ...]]] = set()
        self._parent_names: dict[tuple[str, tuple[str, ...]], Key] = {}

    def load(self, namespace: Namespace, name: Key, fields: tuple[str, ...]) -> SharedValue:
        key = name, fields
        if key in self._values:
            return self._values[key]
        if len(self._values) >= self._capacity:
            del self._values[next(iter(self._values))]
        payload = namespace.read(name)
        trace = name[KEY_SIZE:] or namespace.traces.get(name, b"")
        shared = SharedValue(self._serializer.decode(payload, fields), trace, len(payload))
        if not has_remote_path(payload):  # Its copy is deleted after each item.
            self._values[key] = shared
        return shared

    def load_parent(self, namespace: Namespace, name: Key, fields: tuple[str, ...]) -> SharedValue:
        """Like `load`, but drop the previous parent's value, since pieces are in order."""
        previous_name = self._parent_names.get((namespace.name, fields), name)
        if previous_name != name:
            self._values.pop((previous_name, fields), None)
        self._parent_names[namespace.name, fields] = name
        return self.load(namespace, name, fields)

    def record_digests(self, values: list[Any]) -> None:
        """Prepare for `discard_mutated`, before a call that takes `values`."""
        for shared in self._find_entries(values).values():
            if shared.digest is None:
                shared.digest = self._hash_value(shared.value)

    def discard_mutated(self, values: list[Any], call_count: int) -> None:
        """After a step's call number `call_count`, have each mutated value decoded again."""
        is_power_of_two = call_count.bit_count() == 1
        for key, shared in self._find_entries(values).items():
            if (
                shared.size_bytes <= MAX_ALWAYS_CHECKED_BYTES
                or is_power_of_two
                or key in self._mutated_keys
            ):
                digest = self._hash_value(shared.value)
                if digest is None or digest != shared.digest:
                    del self._values[key]
                    self._mutated_keys.add(key)

    def _find_entries(self, values: list[Any]) -> dict[Any, SharedValue]:
        identities = set(map(id, values))
        return {
            key: shared for key, shared in self._values.items() if id(shared.value) in identities
        }

    def _hash_value(self, value: Any) -> Key | None:
        try:
            return hash_bytes(self._serializer.encode(value))
        except Exception:  # A node may have put anything into it.
            return None
