"""Kafka and the schema registry, and the harness's own traffic to and from them."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_INVALID, Consumer, ConsumerGroupState, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from . import CACHE, ROOT
from .workload import PARTITIONS, SCHEMA, SCHEMA_ID, Workload

LIVE_RATE = 1000  # At 5,000 unbatched records a second the broker's own queue hid every difference.
WARM_UP_RATE = 5000
BATCH_BYTES = 64 * 1024
PATIENCE = 60


def process_cpu(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Registry(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        known = self.path.partition("?")[0] == f"/schemas/ids/{SCHEMA_ID}"
        body = json.dumps(
            {"schema": SCHEMA} if known else {"error_code": 40403, "message": "Schema not found"}
        ).encode()
        self.send_response(200 if known else 404)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Cluster:
    def __init__(self, bootstrap: str, registry: str, broker_pid: int, codec: str) -> None:
        self.bootstrap, self.registry, self.broker_pid, self.codec = bootstrap, registry, broker_pid, codec
        self.config = {"bootstrap.servers": bootstrap, "log_level": 2}
        self.admin = AdminClient(self.config)
        self.widths: dict[str, int] = {}

    def broker_cpu(self) -> float:
        return process_cpu(self.broker_pid)

    def create(self, topic: str, partitions: int = PARTITIONS, config: dict[str, str] | None = None) -> None:
        self.admin.create_topics([NewTopic(topic, partitions, 1, config=config or {})])[topic].result(PATIENCE)
        self.widths[topic] = partitions
        for _ in range(PATIENCE * 10):  # Wait until every partition is served, so that no contender has to.
            try:
                self.end_offsets(topic)
                return
            except KafkaException:
                time.sleep(0.1)
        raise TimeoutError(f"{topic} has no leader")

    def delete(self, topics: list[str]) -> None:
        known = self.admin.list_topics(timeout=PATIENCE).topics
        for deletion in self.admin.delete_topics([topic for topic in topics if topic in known]).values():
            deletion.result(PATIENCE)

    def partitions(self, topic: str, offset: int = OFFSET_INVALID) -> list[TopicPartition]:
        return [TopicPartition(topic, p, offset) for p in range(self.widths[topic])]

    def send(
        self, topic: str, workload: Iterable[tuple[int, bytes, bytes]], rate: int | None = None, stamped: bool = True
    ) -> None:
        """Writes the workload: unbatched at `rate` records a second, or at full speed in full batches."""
        failures: list[Any] = []
        settings = {
            "compression.type": self.codec,
            "enable.idempotence": True,
            "batch.size": BATCH_BYTES,
            "linger.ms": 0 if rate else 200,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
        producer = Producer(self.config | settings)
        producer.list_topics(topic, PATIENCE)
        start = time.monotonic()
        for i, (partition, key, value) in enumerate(workload):
            if rate:
                time.sleep(max(0, start + i / rate - time.monotonic()))
            elif i % 90_000 == 0:  # Stay under the client's queue limit.
                producer.flush(PATIENCE)
            headers = [("sent-ns", time.time_ns().to_bytes(8, "big"))] if stamped else []
            producer.produce(topic, value, key, partition, headers=headers)
        if producer.flush(PATIENCE) or failures:
            raise RuntimeError(f"could not write {topic}: {failures[:1]}")

    @contextmanager
    def consumer(self, group: str = "harness", **settings: Any) -> Iterator[Consumer]:
        consumer = Consumer(
            self.config | {"group.id": group, "enable.auto.commit": False, "fetch.queue.backoff.ms": 5} | settings
        )
        try:
            yield consumer
        finally:
            consumer.close()

    def end_offsets(self, topic: str) -> list[int]:
        with self.consumer() as consumer:
            return [consumer.get_watermark_offsets(p, PATIENCE)[1] for p in self.partitions(topic)]

    def last_append_ms(self, topic: str) -> int:
        found = self.admin.list_offsets({partition: OffsetSpec.max_timestamp() for partition in self.partitions(topic)})
        return int(max(answer.result(PATIENCE).timestamp for answer in found.values()))

    def committed(self, group: str, topic: str) -> list[int]:
        with self.consumer(group) as consumer:
            return [p.offset for p in consumer.committed(self.partitions(topic), PATIENCE)]

    def read(self, topic: str) -> list[Any]:
        count = sum(self.end_offsets(topic))
        messages: list[Any] = []
        with self.consumer() as consumer:
            consumer.assign(self.partitions(topic, 0))
            while len(messages) < count:
                more = consumer.consume(min(10_000, count - len(messages)), PATIENCE)
                if not more:
                    raise TimeoutError(f"could not read {topic}")
                messages += more
        return messages

    def await_member(self, group: str) -> None:
        """Waits until the group is stable. Gives up quietly: the run then fails by itself."""
        for _ in range(100):
            try:
                if (
                    self.admin.describe_consumer_groups([group])[group].result(PATIENCE).state
                    == ConsumerGroupState.STABLE
                ):
                    return
            except KafkaException:
                pass
            time.sleep(0.2)

    def warm_up(self, workload: Workload) -> None:
        """Takes the broker's JIT through produce, fetch, join and commit, and makes it create its offsets topic."""
        self.create("warm-up")
        sender = threading.Thread(target=self.send, args=("warm-up", workload, WARM_UP_RATE), daemon=True)
        with self.consumer("warm-up", **{"auto.offset.reset": "earliest"}) as consumer:
            consumer.subscribe(["warm-up"])
            sender.start()
            while sender.is_alive():
                if consumer.consume(100, 0.1):
                    consumer.commit(asynchronous=False)


@contextmanager
def running(codec: str) -> Iterator[Cluster]:
    launcher, data = ROOT / "tests/kafka/kafka", CACHE / "kafka"
    env = (
        {"KAFKA_BASE_PORT": "29092", "KAFKA_JAVA_OPTIONS": "-Xmx1g -XX:+UseParallelGC"}
        | os.environ
        | {"KAFKA_DIR": str(data)}
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as registry:
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        try:
            bootstrap = subprocess.check_output([launcher, "start"], env=env, text=True).strip()
            yield Cluster(
                bootstrap, f"http://127.0.0.1:{registry.server_port}", int((data / "1.pid").read_text()), codec
            )
        finally:
            subprocess.run([launcher, "stop"], env=env, check=False)
            registry.shutdown()
