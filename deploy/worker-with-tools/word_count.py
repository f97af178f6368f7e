"""A command tool: its arguments arrive as JSON on stdin, and its result leaves on stdout."""

import json
import sys

json.dump({"words": len(json.load(sys.stdin)["text"].split())}, sys.stdout)
