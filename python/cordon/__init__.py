"""
Sandboxes for a harness's tool calls. The program `cordon` enforces every rule, and this package only asks.

    with cordon.Sandbox(role="default", limits={"tool_calls": 200}) as box:
        print(box.exec("make test", timeout=300).stdout)
"""

from ._errors import CordonError, LimitReached, ProgramMissing, Refused, SandboxEnded
from ._operations import Options, Result
from ._sandbox import AsyncSandbox, Sandbox

__all__ = [
    "AsyncSandbox",
    "CordonError",
    "LimitReached",
    "Options",
    "ProgramMissing",
    "Refused",
    "Result",
    "Sandbox",
    "SandboxEnded",
]
