"""Seeded JSON sales, and the output that a correct contender makes of them."""

import hashlib
import json
import random
import uuid
from collections.abc import Iterator
from typing import Any

from .workload import PARTITIONS

ACCOUNTS = 100_000


def murmur2(key: bytes) -> int:
    """The hash by which Java's producer places a key."""
    mix, mask = 0x5BD1E995, 0xFFFFFFFF
    whole = len(key) & ~3
    state = 0x9747B28C ^ len(key)
    for start in range(0, whole, 4):
        word = int.from_bytes(key[start : start + 4], "little") * mix & mask
        state = (state * mix ^ (word ^ word >> 24) * mix) & mask
    if key[whole:]:
        state = (state ^ int.from_bytes(key[whole:], "little")) * mix & mask
    state = (state ^ state >> 13) * mix & mask
    return (state ^ state >> 15) & 0x7FFFFFFF


def compact(value: dict[str, Any]) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


class Sales:
    """Record i is the sale of account i % ACCOUNTS."""

    def __init__(self, records: int, seed: int) -> None:
        rng = random.Random(seed)
        self.records = records
        self.pool: list[dict[str, Any]] = [
            {
                "id": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
                "account": f"acct-{account:08}",
                "currency": rng.choice(["EUR", "USD", "GBP", "CHF"]),
                "cents": rng.randrange(100, 500_000),
                "created_at": 1_790_000_000_000 + rng.randrange(86_400_000),
            }
            for account in rng.sample(range(10**8), ACCOUNTS)
        ]
        keys = [sale["account"].encode() for sale in self.pool]
        self.rows = [(murmur2(key) % PARTITIONS, key, compact(sale)) for key, sale in zip(keys, self.pool)]

    def __iter__(self) -> Iterator[tuple[int, bytes, bytes]]:
        return (self.rows[i % ACCOUNTS] for i in range(self.records))

    def digests(self, work: str) -> list[str]:
        """For each partition of the output, the hash of its lines of key and value."""
        receipts = [
            compact({"id": sale["id"], "cents": sale["cents"], "fee": sale["cents"] // 50}) for sale in self.pool
        ]
        hashes = [hashlib.sha256() for _ in range(PARTITIONS)]
        for i, (partition, key, value) in enumerate(self):
            if work == "total":
                value = b"%d" % (self.pool[i % ACCOUNTS]["cents"] * (i // ACCOUNTS + 1))
            elif not work.startswith("publish"):
                value = receipts[i % ACCOUNTS]
            hashes[partition].update(b"%s %s\n" % (key, value))
        return [digest.hexdigest() for digest in hashes]
