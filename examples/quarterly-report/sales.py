"""The arithmetic of the report. `sales.py collect|validate|trend` reads and writes JSON."""

import csv
import json
import re
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

Json = dict[str, Any]
COLUMNS = ("quarter", "region", "product", "revenue", "note")
QUARTER = re.compile(r"\d{4}-Q[1-4]")


def collect_rows(request: Json) -> Json:
    """The rows of a quarter and of the one before it, and any that name no quarter."""
    year, number = map(int, request["quarter"].split("-Q"))
    previous = f"{year}-Q{number - 1}" if number > 1 else f"{year - 1}-Q4"
    with Path(__file__).with_name("sales.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = [
            (line_number, [cell.strip() for cell in cells]) for line_number, cells in enumerate(csv.reader(file), 1)
        ]
    lines = [(line_number, cells) for line_number, cells in lines if any(cells)]
    if lines and tuple(cell.lower() for cell in lines[0][1]) != COLUMNS:
        sys.exit(f"sales.csv must start with the line {','.join(COLUMNS)}")
    rows = []
    for line_number, cells in lines[1:]:
        if len(cells) != len(COLUMNS):
            sys.exit(f"line {line_number} of sales.csv has {len(cells)} cells instead of {len(COLUMNS)}")
        quarter = cells[0].upper()
        if quarter in (previous, request["quarter"]) or not QUARTER.fullmatch(quarter):
            rows.append({**dict(zip(COLUMNS, cells, strict=True)), "quarter": quarter, "line": line_number})
    return {"quarter": request["quarter"], "previous": previous, "rows": rows}


def validate_rows(table: Json) -> Json:
    present_quarters = {row["quarter"] for row in table["rows"]}
    errors = [
        f"it has no rows for {quarter}"
        for quarter in (table["previous"], table["quarter"])
        if quarter not in present_quarters
    ]
    seen_keys = set()
    for row in table["rows"]:
        key = (row["quarter"], row["region"].lower(), row["product"].lower())
        if not QUARTER.fullmatch(row["quarter"]):
            errors.append(f"line {row['line']}: write the quarter like 2025-Q2, not {row['quarter']!r}")
        elif not re.fullmatch(r"-?\d+(\.\d{1,2})?", row["revenue"]):
            errors.append(f"line {row['line']}: write the revenue like 1234.50, not {row['revenue']!r}")
        elif key in seen_keys:
            errors.append(f"line {row['line']} repeats an earlier quarter, region and product")
        seen_keys.add(key)
    return {"problems": errors}


def compare_revenue(table: Json, rows: list[Json]) -> Json:
    before, after = (
        sum((Decimal(row["revenue"]) for row in rows if row["quarter"] == quarter), Decimal(0))
        for quarter in (table["previous"], table["quarter"])
    )
    percent = f"{(after - before) / abs(before):+.1%}" if before else None
    return {"before": f"{before:.2f}", "after": f"{after:.2f}", "change": f"{after - before:+.2f}", "percent": percent}


def compute_trend(table: Json) -> Json:
    """The total, and each region's revenue, largest change first."""
    by_region: dict[str, list[Json]] = {}
    for row in table["rows"]:
        by_region.setdefault(row["region"].lower(), []).append(row)
    regions = [
        {
            "region": rows[0]["region"],
            **compare_revenue(table, rows),
            "notes": [row["note"] for row in rows if row["note"] and row["quarter"] == table["quarter"]],
        }
        for rows in by_region.values()
    ]
    regions.sort(key=lambda region: -abs(Decimal(region["change"])))
    return {"total": compare_revenue(table, table["rows"]), "regions": regions}


if __name__ == "__main__":
    command = {"collect": collect_rows, "validate": validate_rows, "trend": compute_trend}[sys.argv[1]]
    json.dump(command(json.load(sys.stdin)), sys.stdout)
