"""Searches a directory of Markdown files: {"query"} in, the best [{"source", "text"}] out.

Each file names its origin on a line `Source: URL`, and each `## ` section is one passage.
"""

import json
import math
import re
import sys
from collections import Counter
from pathlib import Path

MAX_RESULTS = 2


def extract_stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"\w{4,}", text.lower())}


def read_passages(directory: Path) -> list[dict[str, str]]:
    passages = []
    for path in sorted(directory.rglob("*.md")):
        header, *sections = path.read_text(encoding="utf-8-sig").split("\n## ")
        source = re.search(r"^Source: (\S+)", header, re.MULTILINE)
        if not source:
            sys.exit(f"{path} needs a line `Source: URL` above its first section")
        for section in sections:
            heading, _, body = section.partition("\n")
            passages.append({"source": source[1], "text": f"{heading}: {' '.join(body.split())}"})
    return passages


def main() -> None:
    query_stems = extract_stems(json.load(sys.stdin)["query"])
    library = read_passages(Path(sys.argv[1]))
    matches = [extract_stems(passage["text"]) & query_stems for passage in library]
    document_frequency = Counter(stem for match in matches for stem in match)
    # Each stem is weighted by its inverse document frequency.
    scores = [math.fsum(math.log(1 + len(library) / document_frequency[stem]) for stem in match) for match in matches]
    top_indexes = sorted(range(len(library)), key=lambda index: -scores[index])[:MAX_RESULTS]
    json.dump([library[index] for index in top_indexes if scores[index]], sys.stdout)


if __name__ == "__main__":
    main()
