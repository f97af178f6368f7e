"""Formats medians as Markdown tables, and compares them with Hopwise's targets."""

from collections.abc import Iterator
from dataclasses import dataclass

from hopwise_workloads import (
    AGED_RATE,
    AGED_RESTART,
    COLD_START_RATIO,
    EIGHT_WORKERS,
    FOR_EACH_COST_RATIO,
    FOR_EACH_PROBE_LATENCY,
    WAITING_MEMORY,
)
from pages import SLOWEST_PAGE
from parked_runs import MEMORY_TARGET_MIB, PARKED_PEAK_MEMORY, PARKED_RATE, PARKED_RESTART
from workloads import AGENT_RATE, CHAIN_RATE, FANOUT_TIME, IDLE_MEMORY, LOADED_MEMORY, STEP_LATENCY

# Keyed by metric, then by system.
Medians = dict[str, dict[str, float]]

SYSTEM_LABELS = {
    "hopwise": "Hopwise",
    "langgraph": "LangGraph",
    "dbos": "DBOS",
    "celery": "Celery",
    "temporal": "Temporal",
    "restate": "Restate",
}


@dataclass(frozen=True)
class Ratio:
    """`numerator` / `denominator` must reach `required`. Each is a metric and a system."""

    label: str
    numerator: tuple[str, str]
    denominator: tuple[str, str]
    required: float
    goal: float


RATIOS = [
    Ratio("Chain rate / LangGraph's", (CHAIN_RATE, "hopwise"), (CHAIN_RATE, "langgraph"), 11, 18),
    Ratio("LangGraph's time a step / Hopwise's", (STEP_LATENCY, "langgraph"), (STEP_LATENCY, "hopwise"), 2.5, 3.5),
    Ratio("LangGraph's fan-out time / Hopwise's", (FANOUT_TIME, "langgraph"), (FANOUT_TIME, "hopwise"), 8, 15),
    Ratio("Agent task rate / LangGraph's", (AGENT_RATE, "hopwise"), (AGENT_RATE, "langgraph"), 2, 5),
    Ratio("Celery's idle memory / Hopwise's", (IDLE_MEMORY, "celery"), (IDLE_MEMORY, "hopwise"), 2, 3),
    Ratio("LangGraph's loaded memory / Hopwise's", (LOADED_MEMORY, "langgraph"), (LOADED_MEMORY, "hopwise"), 2, 3),
    Ratio("Chain rate with 8 workers / with one", (EIGHT_WORKERS, "hopwise"), (CHAIN_RATE, "hopwise"), 0.6, 0.8),
]
# The required value and the goal of each metric that only Hopwise has.
LOWER_BOUNDS = {AGED_RATE: (0.8, 0.8), PARKED_RATE: (0.8, 0.8)}
UPPER_BOUNDS = {
    COLD_START_RATIO: (3, 2),
    WAITING_MEMORY: (300, 300),
    FOR_EACH_COST_RATIO: (1.5, 1.5),
    FOR_EACH_PROBE_LATENCY: (1, 1),
    AGED_RESTART: (10, 10),
    PARKED_PEAK_MEMORY: (MEMORY_TARGET_MIB, MEMORY_TARGET_MIB),
    PARKED_RESTART: (10, 10),
    SLOWEST_PAGE: (300, 300),
}


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def format_metrics(medians: Medians) -> str:
    systems = [system for system in SYSTEM_LABELS if any(system in row for row in medians.values())]
    rows = [
        [metric, *(format_number(row[system]) if system in row else "" for system in systems)]
        for metric, row in medians.items()
    ]
    return format_table(["Median", *(SYSTEM_LABELS[system] for system in systems)], rows)


def evaluate_targets(medians: Medians) -> Iterator[tuple[str, float, str, float, float]]:
    for ratio in RATIOS:
        numerator, denominator = (
            medians.get(metric, {}).get(system) for metric, system in (ratio.numerator, ratio.denominator)
        )
        if numerator and denominator:
            yield ratio.label, numerator / denominator, "≥", ratio.required, ratio.goal
    for operator, bounds in (("≥", LOWER_BOUNDS), ("≤", UPPER_BOUNDS)):
        for metric, (required, goal) in bounds.items():
            if metric in medians:
                yield metric, medians[metric]["hopwise"], operator, required, goal


def format_targets(medians: Medians) -> str:
    rows = []
    for label, value, operator, required, goal in evaluate_targets(medians):
        bounds_met = sum(value >= bound if operator == "≥" else value <= bound for bound in (required, goal))
        verdict = ["MISSED", "must met", "aim met"][bounds_met]
        rows.append([label, format_number(value), f"{operator} {required:g}", f"{operator} {goal:g}", verdict])
    return format_table(["Target", "Measured", "Must", "Aim", ""], rows)
