"""A very small agent: it asks a model what to do, and runs every command that it is given. Usage: agent.py TASK"""

import json
import os
import subprocess
import sys
import textwrap
import urllib.request
from typing import Any

SHELL = {
    "name": "shell",
    "description": "Run a shell command in the project",
    "input_schema": {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
    },
}


def ask(messages: list[dict[str, Any]]) -> Any:
    body = {"model": "scripted", "max_tokens": 4096, "tools": [SHELL], "messages": messages}
    headers = {
        "x-api-key": os.environ["ANTHROPIC_API_KEY"],
        "anthropic-version": "2023-06-01",
        "content-type": "application/json",
    }
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        return json.load(reply)["content"]


def run(command: str) -> str:
    print(f"  $ {command}")
    done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(textwrap.indent(done.stdout, "    "), end="", flush=True)
    return f"{done.stdout}(exit status {done.returncode})"


def main(task: str) -> None:
    messages: list[dict[str, Any]] = [{"role": "user", "content": task}]
    while True:
        content, results = ask(messages), []
        for block in content:
            if block["type"] == "text":
                print(f"\n{block['text']}", flush=True)
            elif block["type"] == "tool_use":
                output = run(block["input"]["command"])
                results.append({"type": "tool_result", "tool_use_id": block["id"], "content": output})
        if not results:
            return
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


if __name__ == "__main__":
    main(sys.argv[1])
