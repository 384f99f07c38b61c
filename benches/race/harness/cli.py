"""Races Kafka clients on one workload, verifies every run, and prints the medians."""

import argparse
import fcntl
import json
import os
import re
import shlex
import shutil
import signal
import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from . import CACHE, chart, cluster, heat, relay, say
from .heat import Disqualified, Figures, Scenario
from .peers import PEERS, Contender, build, check
from .sales import Sales
from .workload import Workload, make_pool

SCENARIOS = {
    "backlog": Scenario("backlog", 6_000_000, 0.0001, cap_seconds=30),
    "flood": Scenario("flood", 1_000_000, 0.5, cap_seconds=20),
    "latency": Scenario("latency", 10 * cluster.LIVE_RATE, 0, cap_seconds=60, live=True),
    "wide": Scenario("wide", 6_000_000, 0.0001, cap_seconds=60, partitions=1008, klamm_only=True),
    "long": Scenario("long", 60_000_000, 0.0001, cap_seconds=120, klamm_only=True),
    "idle": Scenario("idle", 0, 0, cap_seconds=0, rest=True, klamm_only=True),
    "paused": Scenario("paused", 1_000_000, 0, cap_seconds=0, rest=True, klamm_only=True),
}
WORKS = [*SCENARIOS, *relay.RECORDS]
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
COLUMNS = {
    "records_per_s": ("records/s", ",.0f"),
    "p50_ms": ("p50 ms", ".2f"),
    "p99_ms": ("p99 ms", ".2f"),
    "cpu_ns": ("CPU ns/record", ",.0f"),
    "cores": ("cores used", ".2f"),
    "core_percent": ("% of a core", ".2f"),
    "rss_mib": ("peak RSS MiB", ",.0f"),
    "first_record_ms": ("first record ms", ",.0f"),
    "broker_cpu_ns": ("broker CPU ns/record", ",.0f"),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="race", description=__doc__)
    add = parser.add_argument
    add(
        "--scenario",
        type=lambda text: text.split(","),
        default=["backlog", "flood", "latency", *relay.RECORDS],
        help="any of " + ",".join(WORKS),
    )
    add("--only", type=lambda text: text.split(","), help="any of " + ",".join(sorted({peer.name for peer in PEERS})))
    add(
        "--with",
        dest="outsiders",
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help="an outside contender; always runs",
    )
    add("--rounds", type=int, default=5)
    add("--records", type=int, help="records in each chosen scenario, in place of its default")
    add("--codec", type=lambda text: text.split(","), default=["lz4"], help="any of " + ",".join(CODECS))
    add("--seed", type=int, default=1)
    add("--json", action="store_true", help="print the medians and every run as JSON")
    add("--check", action="store_true", help="only compile the contenders")
    args = parser.parse_args()

    outsiders = []
    for text in args.outsiders:
        name, _, command = text.partition("=")
        if not re.fullmatch(r"[a-zA-Z0-9-]+", name) or not shutil.which((shlex.split(command) or [""])[0]):
            parser.error(f"--with {text}: expected a name of letters, digits and dashes, then `=` and a program")
        outsiders += [Contender(name, shlex.split(command), works=works) for works in [(), tuple(relay.RECORDS)]]
    names = [contender.name for contender in PEERS + outsiders]
    choices = [(args.scenario, WORKS), (args.only or [], names), (args.codec, CODECS)]
    if unknown := {word for given, known in choices for word in given if word not in known}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if len({(it.name, bool(it.works)) for it in PEERS + outsiders}) < len(names):
        parser.error("two contenders have one name")
    if args.rounds < 1 or (args.records is not None and args.records < 1000):
        parser.error("at least 1 round and 1000 records are needed")
    args.contenders = [peer for peer in PEERS if peer.name in (args.only or names)] + outsiders
    return args


def race(
    kafka: cluster.Cluster, scenario: Scenario, workload: Workload, field: list[Contender], rounds: int
) -> dict[str, Any]:
    if not scenario.live:
        say(f"loading {workload.records:,} records")
        kafka.create(scenario.topic(kafka), scenario.partitions)
        kafka.send(scenario.topic(kafka), workload)
        os.sync()  # Write-back would slow the first contender.
    turns = range(1 if scenario.live or scenario.rest else 0, rounds + 1)
    rows = take_turns(scenario.name, field, turns, lambda it, turn: heat.run(kafka, scenario, workload, it, turn))
    if not scenario.live:
        kafka.delete([scenario.topic(kafka)])
    return {
        "scenario": scenario.name,
        "codec": kafka.codec,
        "records": workload.records,
        "invalid": len(workload.invalid),
        "contenders": rows,
    }


def race_relays(kafka: cluster.Cluster, work: str, sales: Sales, field: list[Contender], rounds: int) -> dict[str, Any]:
    course = relay.prepare(kafka, work, sales)
    with ExitStack() as stack:
        processes = {it.name: stack.enter_context(relay.started(kafka, course, it)) for it in field}
        rows = take_turns(
            work, field, range(rounds + 1), lambda it, turn: relay.run(kafka, course, it.name, processes[it.name], turn)
        )
    return {"scenario": work, "codec": kafka.codec, "records": sales.records, "invalid": 0, "contenders": rows}


def take_turns(
    title: str, field: list[Contender], turns: range, run: Callable[[Contender, int], Figures]
) -> list[dict[str, Any]]:
    """A turn 0 only warms the broker up, and any contender that stays alive."""
    runs: dict[str, list[Figures]] = {contender.name: [] for contender in field}
    failures: dict[str, str] = {}
    for turn in turns:
        for contender in field:
            try:
                figures = run(contender, turn)
                runs[contender.name] += [figures] if turn else []
                outcome = ", ".join(
                    f"{figures[name]:{style}} {unit}" for name, (unit, style) in COLUMNS.items() if name in figures
                )
            except Disqualified as reason:
                outcome = failures[contender.name] = f"FAILED: {reason}"
            say(f"{title} {turn}/{turns[-1]} {contender.name}: {outcome}")
    return [summarize(contender, runs[contender.name], failures.get(contender.name)) for contender in field]


def summarize(contender: Contender, runs: list[Figures], failure: str | None) -> dict[str, Any]:
    values = {name: [run[name] for run in runs if name in run] for name in COLUMNS}
    medians = {name: statistics.median(some) for name, some in values.items() if some and not failure}
    capped = any(run["capped"] for run in runs)
    return {
        "name": contender.name,
        "caveat": contender.caveat,
        "capped": capped,
        "failure": failure,
        "median": medians,
        "runs": runs,
    }


def table(result: dict[str, Any]) -> str:
    rows = result["contenders"]
    hidden = "records_per_s" if result["scenario"] in ("latency", "publish-live") else None
    columns = {
        name: column
        for name, column in COLUMNS.items()
        if name != hidden and any(name in row["median"] for row in rows)
    }
    lines = [
        [f"{result['scenario']}, {result['codec']}", *(title for title, _ in columns.values()), "notes"],
        ["---", *["--:"] * len(columns), "---"],
    ]
    for row in rows:
        cells = [
            format(row["median"][name], style) if name in row["median"] else "" for name, (_, style) in columns.items()
        ]
        lines.append(
            [row["name"], *cells, "; ".join(filter(None, [row["failure"], row["capped"] and "capped", row["caveat"]]))]
        )
    return f"{result['records']:,} records, {result['invalid']:,} invalid:\n\n" + "".join(
        f"| {' | '.join(line)} |\n" for line in lines
    )


def main() -> int:
    args = parse()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        fcntl.flock(os.open(CACHE, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit(f"race: another race is using {CACHE}")
    if args.check:
        check()
        return 0
    consumes = not SCENARIOS.keys().isdisjoint(args.scenario)
    entered = [it for it in args.contenders if set(it.works) & set(args.scenario) or (consumes and not it.works)]
    for project in dict.fromkeys(contender.project for contender in entered if contender.project):
        build(project)
    shutil.rmtree(CACHE / "runs", ignore_errors=True)
    (CACHE / "runs").mkdir()

    pool, results = make_pool(args.seed), []
    say("starting Kafka")
    with cluster.running(args.codec[0]) as kafka:
        kafka.warm_up(Workload(pool, 15 * cluster.WARM_UP_RATE, 0, args.seed))
        for scenario in (scenario for name, scenario in SCENARIOS.items() if name in args.scenario):
            workload = Workload(
                pool, args.records or scenario.records, scenario.invalid_share, args.seed, scenario.partitions
            )
            field = [it for it in entered if not it.works and (it.uses_kafka or scenario.name == "backlog")]
            field = [contender for contender in field if contender.name.startswith("klamm") or not scenario.klamm_only]
            for kafka.codec in args.codec if field else []:
                results.append(race(kafka, scenario, workload, field, args.rounds))
        for work in (work for work in relay.RECORDS if work in args.scenario):
            field = [contender for contender in entered if work in contender.works]
            for kafka.codec in args.codec if field else []:
                sales = Sales(args.records or relay.RECORDS[work], args.seed)
                results.append(race_relays(kafka, work, sales, field, args.rounds))

    (CACHE / "chart.svg").write_text(chart.draw(results))
    if args.json:
        print(json.dumps({"seed": args.seed, "rounds": args.rounds, "results": results}, indent=2))
    else:
        print(f"Medians of {args.rounds} round(s); seed {args.seed}, {os.cpu_count()} cores shared with the broker.\n")
        print("\n".join(map(table, results)), end="")
    return int(any(row["failure"] for result in results for row in result["contenders"]))
