"""The built-in contenders and how to build them."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import CACHE, ROOT, SOURCE, say


@dataclass(frozen=True)
class Contender:
    name: str
    command: list[str]
    project: str | None = None
    commits: bool = True
    uses_kafka: bool = True
    caveat: str = ""
    # The races of relay.py that it takes part in. One with none is a consumer.
    works: tuple[str, ...] = ()


BUILDS = {
    "rust": [["cargo", "build", "--quiet", "--release", "--target-dir", "target"]],
    "go": [["go", "mod", "tidy"], ["go", "build", "-buildvcs=false", "-o", "target/", "./..."]],
    "java": [["mvn", "-q", "-B", "compile", "dependency:copy-dependencies"]],
}
CHECKS = BUILDS | {"rust": [["cargo", "clippy", "--quiet", "--target-dir", "target", "--", "-Dwarnings"]]}
MUSL = "x86_64-unknown-linux-musl"
KLAMM = ["build", "--quiet", "--release", f"--manifest-path={SOURCE}/klamm/Cargo.toml", f"--target-dir={CACHE}/klamm"]
RUST = f"{CACHE}/rust/target/release"
JAVA = [
    "java",
    f"--class-path={CACHE}/java/target/classes:{CACHE}/java/target/dependency/*",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.apache.avro.SERIALIZABLE_PACKAGES=race.avro",
]
STREAMS = [*JAVA, "-XX:+UseParallelGC", "-Xmx512m", "-Xmn256m", "race.Streams"]
RELAYS, PUBLISHES = ("relay", "once"), ("publish", "publish-live")
PEERS = [
    Contender("klamm", [f"{CACHE}/klamm/release/race-klamm"], "klamm", works=(*RELAYS, "total", *PUBLISHES)),
    Contender("streams", [*STREAMS, "memory"], "java", works=(*RELAYS, "total")),
    Contender("streams-rocksdb", [*STREAMS, "rocksdb"], "java", works=("total",)),
    Contender("franz-go", [f"{CACHE}/go/target/relay"], "go", works=RELAYS),
    Contender("rdkafka-tuned", [f"{RUST}/rdkafka-publish"], "rust", works=PUBLISHES),
    Contender("klamm", [f"{CACHE}/klamm/release/race-klamm"], "klamm"),
    Contender(
        "klamm-metrics", [f"{CACHE}/klamm/release/race-klamm", "--metrics"], "klamm", caveat="with serve_metrics"
    ),
    Contender("klamm-musl", [f"{CACHE}/klamm/{MUSL}/release/race-klamm"], "klamm-musl", caveat="static, with no C"),
    Contender("rdkafka-stock", [f"{RUST}/rdkafka-stock"], "rust", caveat="default settings"),
    Contender("rdkafka-tuned", [f"{RUST}/rdkafka-tuned"], "rust"),
    Contender("franz-go", [f"{CACHE}/go/target/race"], "go"),
    Contender("krafka", [f"{RUST}/krafka"], "rust"),
    Contender("java", [*JAVA, "-XX:+UseParallelGC", "-Xms256m", "-Xmx256m", "race.Plain"], "java"),
    Contender("spring", [*JAVA, "race.Spring"], "java", caveat="default settings"),
    Contender("rskafka", [f"{RUST}/rskafka"], "rust", commits=False, caveat="no group, commits or idempotence"),
    Contender("floor", [f"{RUST}/floor"], "rust", commits=False, uses_kafka=False, caveat="no Kafka: decoding only"),
]


def build(project: str) -> None:
    say(f"building {project}")
    if project == "klamm":
        subprocess.run(["cargo", *KLAMM, "--features=mimalloc"], check=True)
    elif project == "klamm-musl":
        library = subprocess.check_output(["rustc", "--print=target-libdir", f"--target={MUSL}"], text=True).strip()
        has_target = Path(library).is_dir()
        subprocess.run(
            ["cargo", *KLAMM, f"--target={MUSL}"] if has_target else [f"{ROOT}/.ci/musl-env", *KLAMM], check=True
        )
    else:
        build_peer(project, BUILDS[project])


def check() -> None:
    """Compiles every contender as quickly as its language allows, so that none can rot."""
    subprocess.run(["cargo", "clippy", *KLAMM[3:], "--quiet", "--all-features", "--", "-Dwarnings"], check=True)
    for project, commands in CHECKS.items():
        build_peer(project, commands)


def build_peer(project: str, commands: list[list[str]]) -> None:
    """Builds a copy, to keep the checkout clean. Files that did not change keep their time, so a rebuild is quick."""
    source, copy = SOURCE / project, CACHE / project
    files = {copy / file.relative_to(source): file for file in source.rglob("*") if file.is_file()}
    if project == "java":
        files[copy / "src/main/avro/payment.avsc"] = SOURCE / "payment.avsc"
    for to, file in files.items():
        if not to.exists() or to.read_bytes() != file.read_bytes():
            to.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, to)
    for command in commands:
        subprocess.run(command, cwd=copy, check=True, stdout=sys.stderr)
