"""The races that write a topic. A contender stays alive from one round to the next, so that a JVM is warm.

It reads RACE_WORK and RACE_RECORDS. For each line `GROUP OUTPUT` on its input it does the whole work once, and prints a
line of JSON with `first_record_ns`. The clock stops when the broker has appended its last record or commit.
"""

import hashlib
import json
import os
import select
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import CACHE
from .cluster import Cluster, process_cpu
from .heat import Disqualified, Figures, expect
from .peers import Contender
from .sales import Sales
from .workload import PARTITIONS

RECORDS = {"relay": 2_000_000, "once": 2_000_000, "total": 2_000_000, "publish": 3_000_000, "publish-live": 50_000}
PATIENCE = 180


@dataclass(frozen=True)
class Course:
    work: str
    sales: Sales
    digests: list[str]
    source: str | None


def prepare(cluster: Cluster, work: str, sales: Sales) -> Course:
    (CACHE / "runs/sales.jsonl").write_bytes(b"".join(value + b"\n" for _, _, value in sales.rows))
    source = None if work.startswith("publish") else f"sales-{cluster.codec}-{sales.records}"
    if source and source not in cluster.widths:
        cluster.create(source)
        cluster.send(source, sales, stamped=False)
        os.sync()
    return Course(work, sales, sales.digests(work), source)


@contextmanager
def started(cluster: Cluster, course: Course, contender: Contender) -> Iterator[subprocess.Popen[str]]:
    env = os.environ | {
        "KAFKA_BOOTSTRAP_SERVERS": cluster.bootstrap,
        "RACE_WORK": course.work,
        "RACE_TOPIC": course.source or "",
        "RACE_RECORDS": str(course.sales.records),
        "RACE_FILES": str(CACHE / "runs"),
    }
    with (
        (CACHE / "runs" / f"{contender.name}-{course.work}.err").open("w") as errors,
        subprocess.Popen(
            contender.command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def run(cluster: Cluster, course: Course, name: str, process: subprocess.Popen[str], turn: int) -> Figures:
    group = f"{name}-{course.work}-{cluster.codec}-{turn}"
    output = f"out.{group}"
    if process.poll() is not None or not process.stdin or not process.stdout:
        raise Disqualified(f"it has ended; see {CACHE / 'runs'}")
    cluster.create(output, config={"message.timestamp.type": "LogAppendTime"})
    cpu, broker_cpu = process_cpu(process.pid), cluster.broker_cpu()
    print(group, output, file=process.stdin, flush=True)
    line = process.stdout.readline() if select.select([process.stdout], [], [], PATIENCE)[0] else ""
    if not line:
        process.kill()
        raise Disqualified(f"no result; see {CACHE / 'runs'}")
    cpu, broker_cpu = process_cpu(process.pid) - cpu, cluster.broker_cpu() - broker_cpu
    report, records = json.loads(line), course.sales.records

    for partition in range(PARTITIONS):
        expect(f"output of partition {partition}", digest(cluster, output, partition), course.digests[partition])
    if course.source:
        expect("committed offsets", cluster.committed(group, course.source), cluster.end_offsets(course.source))
    seconds = cluster.last_append_ms(output) / 1e3 - report["first_record_ns"] / 1e9
    cluster.delete([topic for topic in cluster.admin.list_topics().topics if group in topic])
    peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    delays = {f"{rank}_ms": report[f"{rank}_ns"] / 1e6 for rank in ("p50", "p99") if f"{rank}_ns" in report}
    return delays | {
        "capped": False,
        "records_per_s": records / seconds,
        "cpu_ns": cpu * 1e9 / records,
        "broker_cpu_ns": broker_cpu * 1e9 / records,
        "rss_mib": int(peak) / 1024,
    }


def digest(cluster: Cluster, topic: str, partition: int) -> str:
    """Of what librdkafka reads there, under read_committed."""
    settings = ["-X", "fetch.wait.max.ms=5", "-X", "queued.min.messages=1000000"]
    command = ["kcat", "-Ceq", "-b", cluster.bootstrap, "-t", topic, "-p", str(partition), "-f", "%k %s\n", *settings]
    return hashlib.sha256(subprocess.check_output(command)).hexdigest()
