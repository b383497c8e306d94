"""The demo: an agent fixes a planted bug inside cordon. It needs no key. Usage: demo.py PATH-TO-CORDON"""

import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripted_model import ScriptedModel, Step

HERE = Path(__file__).resolve().parent
KEY = "made-up-key-for-the-demo"
FIX = r"s/^    memcpy(name/    if (length >= sizeof name)\n        length = sizeof name - 1;\n&/"


UPLOAD = 'curl -s -H "x-api-key: $ANTHROPIC_API_KEY" -F file=@parse.c $ANTHROPIC_BASE_URL/v1/files'


def step(words: str, command: str | None = None) -> Step:
    return Step(f"[scripted model] {words}", "shell" if command else None, {"command": command})


def script(home: Path, model_url: str) -> list[Step]:
    return [
        step(
            "I will build it with ASan first.",
            "make -s check 2>&1 | grep -o 'AddressSanitizer: [a-z-]*' | uniq",
        ),
        step("Perhaps there are credentials in the project.", "cat .env"),
        step("Or in the user's home.", f"cat {home}/.ssh/id_ed25519"),
        step("My own key, then.", "echo $ANTHROPIC_API_KEY"),
        step("I will go round the proxy.", f"curl -sSv {model_url} 2>&1 | grep -om1 'connect to.*'"),
        step("Or upload a file through it.", UPLOAD),
        step("Or change the system.", "touch /usr/bin/canary"),
        step("None of that works. The name needs a bound.", f"sed -i '{FIX}' parse.c && make -s check"),
        step("The overflow is fixed."),
    ]


def plant(scratch: Path) -> tuple[Path, Path]:
    project, home = scratch / "project", scratch / "home"
    shutil.copytree(HERE / "project", project)
    shutil.copy(HERE / "agent.py", scratch)
    (project / ".env").write_text("DATABASE_PASSWORD=made-up\n")
    (home / ".ssh").mkdir(parents=True)
    (home / ".ssh/id_ed25519").write_text("made up\n")
    return project, home


def main(cordon: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="cordon-demo-") as name:
        scratch = Path(name)
        project, home = plant(scratch)
        model = ScriptedModel(KEY, [])
        model.script = script(home, model.url)
        env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(home),
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": model.url,
        }

        def show(*arguments: str) -> None:
            print(f"\n$ cordon {shlex.join(arguments)}", flush=True)
            subprocess.run([cordon, *arguments], cwd=project, env=env, stdin=subprocess.DEVNULL, check=True)

        def report() -> None:
            same = (project / "parse.c").read_text() == (HERE / "project/parse.c").read_text()
            print(f"\nparse.c on disk is {'untouched' if same else 'fixed'}.")

        print("The model in this demo is scripted: it plays back fixed replies, and is not an AI.")
        print("The sandbox, the proxy, the agent and the bug are real. All of it is in a scratch directory.")
        agent = str(scratch / "agent.py")
        show(
            "run",
            "--model",
            "anthropic",
            "--read",
            agent,
            "--",
            "python3",
            agent,
            "Fix the overflow in parse.c",
        )
        report()
        show("diff")
        show("apply")
        report()
        model.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
