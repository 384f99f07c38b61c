"""One run of one contender: start it, measure it, verify it."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import CACHE, SOURCE
from .cluster import LIVE_RATE, Cluster
from .peers import Contender
from .workload import PARTITIONS, Workload

Figures = dict[str, float]
MIN_HEADER_BYTES = 350  # klamm's `dlq.*` headers come to about 450.
REST_SECONDS = 15


@dataclass(frozen=True)
class Scenario:
    name: str
    records: int
    invalid_share: float
    cap_seconds: int
    live: bool = False
    partitions: int = PARTITIONS
    # The downstream refuses every call, and only the CPU at rest is measured.
    rest: bool = False
    klamm_only: bool = False

    def topic(self, cluster: Cluster) -> str:
        return f"{self.name}-{cluster.codec}"


class Disqualified(Exception):
    pass


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise Disqualified(f"{what}: {actual}, expected {expected}")


def run(cluster: Cluster, scenario: Scenario, workload: Workload, contender: Contender, turn: int) -> Figures:
    group = f"{contender.name}-{scenario.topic(cluster)}-{turn}"
    topic = group if scenario.live else scenario.topic(cluster)
    dlq = f"{topic}.{group}.dlq"
    retry = f"{topic}.{group}.retry"
    for name in [topic, dlq] if scenario.live else [dlq]:
        cluster.create(name, scenario.partitions)
    if contender.name.startswith("klamm"):  # As at every start but the first.
        cluster.create(retry, scenario.partitions, {"retention.ms": "-1"})
    env = os.environ | {
        "KAFKA_BOOTSTRAP_SERVERS": cluster.bootstrap,
        "SCHEMA_REGISTRY_URL": cluster.registry,
        "RACE_TOPIC": topic,
        "RACE_GROUP": group,
        "RACE_PARTITIONS": str(scenario.partitions),
        "RACE_GOOD": str(workload.good),
        "RACE_LATENCY": str(int(scenario.live)),
    }
    if scenario.rest:
        return rest(cluster, group, contender, env)
    stdin, stdout, stderr, result = (CACHE / "runs" / f"{group}.{end}" for end in ("in", "out", "err", "json"))
    stdin.write_bytes(b"" if contender.uses_kafka else memory_image(workload))
    meter = [sys.executable, "-IS", str(SOURCE / "harness/meter.py"), str(result), str(scenario.cap_seconds)]

    broker_cpu = cluster.broker_cpu()
    with stdin.open() as given, stdout.open("w") as out, stderr.open("w") as err:
        process = subprocess.Popen(meter + contender.command, env=env, stdin=given, stdout=out, stderr=err)
    try:
        if scenario.live:
            if contender.commits:
                cluster.await_member(group)
            time.sleep(1)
            cluster.send(topic, workload, LIVE_RATE)
        process.wait()
    finally:
        process.terminate()
        process.wait()
    broker_cpu = cluster.broker_cpu() - broker_cpu
    used = json.loads(result.read_text())
    if used["exit"] and not used["capped"]:
        raise Disqualified(f"exit status {used['exit']}; see {stderr}")

    letters = cluster.read(dlq)
    cluster.delete([dlq, retry])
    if contender.uses_kafka:
        check_dead_letters(letters, workload, complete=not used["capped"])
    figures: Figures = {"capped": used["capped"], "rss_mib": used["rss_mib"]}
    if used["capped"]:  # Invalid records are spread evenly, so the DLQ shows how far it got.
        if not letters:
            raise Disqualified(f"no result after {scenario.cap_seconds} s; see {stderr}")
        records = workload.records * len(letters) / len(workload.invalid)
        seconds = used["ended_ns"] / 1e9 - min(letter.timestamp()[1] for letter in letters) / 1e3
    else:
        report = check_report(stdout.read_text(), workload, scenario.live)
        if contender.commits:
            expect("committed offsets", cluster.committed(group, topic), workload.end_offsets)
        records, seconds = workload.records, report["seconds"]
        if scenario.live:
            figures |= {"p50_ms": report["p50_ns"] / 1e6, "p99_ms": report["p99_ns"] / 1e6}
        else:
            figures["first_record_ms"] = (report["first_record_ns"] - used["started_ns"]) / 1e6
    return figures | {
        "records_per_s": records / seconds,
        "cpu_ns": used["cpu_seconds"] * 1e9 / records,
        "cores": used["cpu_seconds"] * 1e9 / (used["ended_ns"] - used["started_ns"]),
        "broker_cpu_ns": broker_cpu * 1e9 / records,
    }


def rest(cluster: Cluster, group: str, contender: Contender, env: dict[str, str]) -> Figures:
    """The share of a core that a contender uses once it has joined and has nothing that it can do."""
    with subprocess.Popen(contender.command, env=env | {"RACE_REST": "1"}) as process:

        def cpu_ns() -> int:
            return sum(
                int(stat.read_text().split()[0]) for stat in Path(f"/proc/{process.pid}/task").glob("*/schedstat")
            )

        try:
            cluster.await_member(group)
            time.sleep(REST_SECONDS / 2)
            before = cpu_ns()
            time.sleep(REST_SECONDS)
            expect("exit status", process.poll(), None)
            return {"capped": False, "core_percent": (cpu_ns() - before) / 1e7 / REST_SECONDS}
        finally:
            process.terminate()


def check_report(output: str, workload: Workload, live: bool) -> dict[str, Any]:
    names = ["handled", "checksum", "out_of_order", "seconds", "first_record_ns"] + ["p50_ns", "p99_ns"] * live
    try:
        line = json.loads(output.splitlines()[-1])
        report = {name: line[name] for name in names}
    except (LookupError, TypeError, ValueError):
        raise Disqualified(f"the last line of output is not JSON with {', '.join(names)}") from None
    expect("handled", report["handled"], workload.good)
    expect("checksum", report["checksum"], workload.checksum)
    expect("out of order", report["out_of_order"], 0)
    return report


def check_dead_letters(letters: list[Any], workload: Workload, complete: bool) -> None:
    if complete:
        expect("dead letters", len(letters), len(workload.invalid))
    strangers = Counter((letter.key(), letter.value()) for letter in letters) - workload.dead_letters
    expect("dead letters that are no invalid record's key and value", strangers.total(), 0)
    for letter in letters[:100]:
        size = sum(len(name) + len(value or b"") for name, value in letter.headers() or [])
        if size < MIN_HEADER_BYTES:
            raise Disqualified(f"a dead letter has {size} bytes of headers, expected at least {MIN_HEADER_BYTES}")


def memory_image(workload: Workload) -> bytes:
    """The floor's input: the record count, the invalid records' indexes, then the pool's payloads, each after its length."""
    numbers = [workload.records, len(workload.invalid), *sorted(workload.invalid)]
    payloads = (len(sample.value).to_bytes(4, "big") + sample.value for sample in workload.pool)
    return b"".join([*(number.to_bytes(4, "big") for number in numbers), *payloads])
