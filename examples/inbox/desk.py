"""The help desk's deterministic tools. `desk.py split|quote|tracking|invoice` reads and writes JSON."""

import email
import email.policy
import json
import re
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]
RECORDS = json.loads(Path(__file__).with_name("records.json").read_text(encoding="utf-8-sig"))


def split_mbox(mbox: str) -> list[Json]:
    mails = []
    for text in re.split(r"^From .*\n", mbox, flags=re.MULTILINE)[1:]:
        message = email.message_from_bytes(text.encode(), policy=email.policy.default)
        body = message.get_body(("plain", "html"))
        content = body.get_content().strip() if body else ""
        mails.append({"sender": message.get("From", ""), "subject": message.get("Subject", ""), "body": content})
    if mbox.strip() and not mails:
        sys.exit("this is not an mbox file: no line starts with `From `")
    return mails


def create_resolution(action: str) -> Json:
    return {"needs_person": False, "action": action}


def create_escalation(action: str) -> Json:
    return {"needs_person": True, "action": action}


def quote_price(text: str) -> Json:
    weights = set(re.findall(r"(\d[\d.,' ]*?) ?kg\b", text))
    cities = [city for city in RECORDS["cents_per_kg"] if city.lower() in text.lower()]
    # Separators are rejected, because "1.200" means 1.2 or 1200 depending on the locale.
    if len(cities) != 1 or len(weights) != 1 or not (weight := weights.pop()).isdecimal():
        return create_escalation("Ask for one destination and one weight in whole kg")
    euros, cents = divmod(int(weight) * RECORDS["cents_per_kg"][cities[0]], 100)
    return create_resolution(f"{weight} kg to {cities[0]} costs {euros}.{cents:02} EUR")


def look_up_records(table: str, pattern: str, text: str) -> Json:
    numbers = list(dict.fromkeys(re.findall(pattern, text)))
    if not numbers or any(number not in RECORDS[table] for number in numbers):
        return create_escalation(f"It names no number that is among our {table}")
    return create_resolution("; ".join(f"{number}: {RECORDS[table][number]}" for number in numbers))


def handle_mail(command: str, mail: Json) -> Json:
    text = f"{mail['subject']}\n{mail['body']}"
    if command == "quote":
        return quote_price(text)
    return look_up_records(*{"tracking": ("shipments", r"SHP-\d+"), "invoice": ("invoices", r"INV-\d+")}[command], text)


if __name__ == "__main__":
    request = json.load(sys.stdin)
    json.dump(split_mbox(request["mbox"]) if sys.argv[1] == "split" else handle_mail(sys.argv[1], request), sys.stdout)
