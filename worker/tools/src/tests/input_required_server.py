"""An MCP server on stdio whose tool `pay` returns `input_required` unless the request has `requestState`."""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            info = {"name": "input-required", "version": "1"}
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
        case "tools/list":
            result = {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}
        case "tools/call":
            with open("calls", "a") as call_log:
                call_log.write(line)
            if "requestState" in params:
                result = {"content": [{"type": "text", "text": "paid"}]}
            else:
                result = {"resultType": "input_required", "requestState": "pending"}
        case _:
            continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
