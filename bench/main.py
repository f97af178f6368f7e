"""Measures Hopwise and its peers: separate processes, fsync on, empty state, every output checked."""

import argparse
import json
import resource
import signal
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import chart
import features
import hopwise_workloads
import noisy_neighbour
import pages
import parked_runs
import report
import workloads
from stack import Stack

ALL_SYSTEMS = list(report.SYSTEM_LABELS)
# Restate needs npm, and its server contacts GitHub when it starts.
DEFAULT_SYSTEMS = [system for system in ALL_SYSTEMS if system != "restate"]
WORKLOADS: dict[str, tuple[workloads.Workload, list[str]]] = {
    "chain": (workloads.measure_chain, ALL_SYSTEMS),
    "latency": (workloads.measure_latency, ALL_SYSTEMS),
    "fanout": (workloads.measure_fanout, ALL_SYSTEMS),
    "agents": (workloads.measure_agents, ["hopwise", "langgraph"]),
    "eight-workers": (hopwise_workloads.measure_eight_workers, ["hopwise"]),
    "cold-start": (hopwise_workloads.measure_cold_start, ["hopwise"]),
    "fsyncs": (workloads.measure_fsyncs, ALL_SYSTEMS),
    "cluster": (hopwise_workloads.measure_cluster, ["hopwise"]),
    "oldest-server": (hopwise_workloads.measure_oldest_server, ["hopwise"]),
    "payloads": (hopwise_workloads.measure_payloads, ["hopwise"]),
    "waiting-agents": (hopwise_workloads.measure_waiting_agents, ["hopwise"]),
    "wide": (hopwise_workloads.measure_large_for_each, ["hopwise"]),
    "aged": (hopwise_workloads.measure_aged_system, ["hopwise"]),
    "steady": (hopwise_workloads.measure_steady_load, ["hopwise"]),
    "pages": (pages.measure_pages, ["hopwise"]),
    "parked": (parked_runs.measure_parked_runs, ["hopwise"]),
    **{name: (workload, ["hopwise"]) for name, workload in (features.WORKLOADS | noisy_neighbour.WORKLOADS).items()},
}
GROUPS = {
    "targets": ["chain", "latency", "fanout", "agents", "eight-workers", "cold-start"],
    "setups": ["fsyncs", "cluster", "oldest-server", "payloads"],
    "size": ["waiting-agents", "wide", "aged", "steady", "pages", "parked"],
    "features": list(features.WORKLOADS),
    "noisy-neighbour": list(noisy_neighbour.WORKLOADS),
}


def parse_arguments() -> argparse.Namespace:
    groups = "\n".join(f"  {group}: {' '.join(names)}" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(
        "bench/run", description=__doc__, epilog=f"workloads:\n{groups}", formatter_class=argparse.RawTextHelpFormatter
    )
    add_option = parser.add_argument
    add_option("--systems", nargs="+", choices=ALL_SYSTEMS, default=DEFAULT_SYSTEMS, help="default: all but restate")
    add_option(
        "--workloads",
        nargs="+",
        choices=[*GROUPS, *WORKLOADS],
        default=["targets"],
        metavar="NAME",
        help="workloads or groups of them; default: targets",
    )
    add_option("--repeats", type=int, default=3, help="default: 3")
    add_option("--scale", type=float, default=1, help="shrink loads by this factor for a trial, such as 0.1")
    add_option("--chart", type=Path, default=Path("target/bench.svg"), help="default: target/bench.svg")
    add_option("--json", type=Path, help="also write every measurement here")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))

    selected_workloads = [name for argument in options.workloads for name in GROUPS.get(argument, [argument])]
    trials = [
        (name, system) for name in selected_workloads for system in options.systems if system in WORKLOADS[name][1]
    ]
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    failures = []
    # Systems alternate, so that drift in the machine's speed affects them equally.
    for name, system in trials * options.repeats:
        try:
            with Stack(system) as stack:
                metrics = WORKLOADS[name][0](stack, options.scale)
        except Exception as error:
            failures.append(f"FAILED: {system}, {name}: {error}")
            print(failures[-1], file=sys.stderr)
            continue
        for metric, value in metrics.items():
            print(f"{system}: {metric}: {report.format_number(value)}", file=sys.stderr)
            samples[metric][system].append(value)

    medians = {
        metric: {system: statistics.median(values) for system, values in row.items()} for metric, row in samples.items()
    }
    print(
        report.format_metrics(medians),
        report.format_targets(medians),
        noisy_neighbour.format_report(),
        *failures,
        sep="\n",
    )
    if options.scale != 1:
        print(f"A trial at scale {options.scale:g}: the sizes in these labels do not hold, and no chart is drawn.")
    elif any(metric in medians for metric in chart.PANELS):
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        options.chart.write_text(chart.draw_chart(medians))
        print(f"The chart is in {options.chart}")
    if options.json:
        options.json.write_text(json.dumps(samples, indent=1))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
