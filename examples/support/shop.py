"""A mock shop backend. `shop.py find|refund` reads and writes JSON; refunds go to refunds.db."""

import json
import os
import sqlite3
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]
DATA_DIRECTORY = Path(__file__).parent


def find_order(request: Json) -> Json:
    order: Json | None = json.loads((DATA_DIRECTORY / "orders.json").read_text(encoding="utf-8-sig")).get(
        request["order"]
    )
    if not order or order["customer"] != request["customer"]:
        sys.exit(f"customer {request['customer']} has no order {request['order']}")
    return order


def refund_order(request: Json) -> Json:
    price = find_order(request)["cents"]
    with sqlite3.connect(DATA_DIRECTORY / "refunds.db") as ledger:
        ledger.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT, cents INTEGER)")
        # The key stays the same when a call is repeated, so a repeat pays nothing.
        row = (os.environ["HOPWISE_IDEMPOTENCY_KEY"], request["order"], request["cents"])
        ledger.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", row)
        (total,) = ledger.execute("SELECT SUM(cents) FROM refunds WHERE order_id = ?", row[1:2]).fetchone()
        if total > price:
            sys.exit(f"refused: refunds would come to {total} cents, and the order cost {price}")
    return {"refunded_cents": request["cents"], "refunded_in_all": total}


if __name__ == "__main__":
    json.dump({"find": find_order, "refund": refund_order}[sys.argv[1]](json.load(sys.stdin)), sys.stdout)
