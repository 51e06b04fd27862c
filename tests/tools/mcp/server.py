"""An MCP server on the SDK that works in a folder: `server.py FOLDER [--http]`.

It lists a few tools of its own and those in FOLDER/tools.json, and notes each call in FOLDER/calls.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from starlette.responses import Response

FOLDER = Path(sys.argv[1])
PAGE = 40
TEXT = {"type": "string"}
OWN = [
    {"name": name, "inputSchema": {"type": "object", "properties": properties}, **more}
    for name, properties, more in [
        ("about", {}, {"annotations": {"readOnlyHint": True}}),
        ("post", {"title": TEXT}, {}),
        ("find", {"title": TEXT}, {}),
        ("delete", {"id": TEXT}, {"annotations": {"idempotentHint": True}}),
        ("hang", {}, {}),
        ("die", {}, {}),
    ]
]


async def list_tools(_context, params):
    more = FOLDER / "tools.json"
    tools = OWN + (json.loads(more.read_text()) if more.exists() else [])
    start = int(params.cursor if params and params.cursor else 0)
    return types.ListToolsResult(
        tools=[types.Tool.model_validate(tool) for tool in tools[start : start + PAGE]],
        next_cursor=str(start + PAGE) if tools[start + PAGE :] else None,
    )


async def call_tool(_context, params):
    arguments = params.arguments or {}
    with (FOLDER / "calls").open("a") as calls:
        print(json.dumps([params.name, arguments]), file=calls)
    post = FOLDER / f"{arguments.get('id') or arguments.get('title')}.post"
    match params.name:
        case "about":
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            return answer({"pids": [os.getpid(), child.pid], "env": dict(os.environ)})
        case "post" if post.exists() or not post.stem.isalnum():
            return error("Refused.")
        case "post":
            post.touch()
            return answer({"id": post.stem})
        case "find" if not post.stem.isalnum():
            return error("No such post.")
        case "find":
            return answer({"id": post.stem}) if post.exists() else error("No such post.")
        case "delete":
            post.unlink(missing_ok=True)
        case "hang":
            await anyio.sleep_forever()
        case "die":
            os._exit(1)
    return answer({"ran": params.name})


def answer(value):
    content = [types.TextContent(type="text", text=json.dumps(value))]
    return types.CallToolResult(content=content, structured_content=value)


def error(text):
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def over_http():
    """Wants the token in FOLDER/token, and answers calls with any status in FOLDER/status."""
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http":
            token = dict(scope["headers"]).get(b"authorization", b"").decode()
            if token != f"Bearer {(FOLDER / 'token').read_text()}":
                return await Response(status_code=401)(scope, receive, send)
            headers, lost = dict(scope["headers"]), FOLDER / "lose-session"
            if headers.get(b"mcp-method") == b"server/discover" and (FOLDER / "old").exists():
                return await Response(status_code=400)(scope, receive, send)
            if scope["method"] == "POST" and b"mcp-session-id" in headers and lost.exists():
                lost.unlink()
                return await Response(status_code=404)(scope, receive, send)
            is_call = (b"mcp-method", b"tools/call") in scope["headers"]
            if is_call and (status := FOLDER / "status").exists():
                return await Response(status_code=int(status.read_text()))(scope, receive, send)
        return await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
over_http() if "--http" in sys.argv else anyio.run(over_stdio)
