"""Splits Markdown at its headings: {"text"} in, {"title", "sections": [{"heading", "text"}]} out."""

import json
import re
import sys

SOURCE_LINE = re.compile(r"^Source: \S+$", re.MULTILINE)
HEADING = re.compile(r"#{1,6} +(.+)")


def main() -> None:
    raw_sections: list[tuple[str, list[str]]] = [("Introduction", [])]
    in_code = False
    for line in SOURCE_LINE.sub("", json.load(sys.stdin)["text"]).splitlines():
        in_code ^= line.startswith("```")
        if not in_code and (heading := HEADING.match(line)):
            raw_sections.append((heading[1].strip(), []))
        else:
            raw_sections[-1][1].extend(line.split())
    sections = [{"heading": heading, "text": " ".join(words)} for heading, words in raw_sections if words]
    if not sections:
        sys.exit("the document has no text")
    json.dump({"title": raw_sections[1][0] if len(raw_sections) > 1 else "Digest", "sections": sections}, sys.stdout)


if __name__ == "__main__":
    main()
