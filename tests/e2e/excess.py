"""Commands that exceed a limit, swallow the failure and exit 0. Each is bounded, in case the limit does not hold."""


def python(program):
    return f'python3 -c "{program}"'


HOLD = "import time; x = b'x' * (%d << 20); time.sleep(20)"
THREADS = "import threading as t, time; [t.Thread(target=time.sleep, args=(20,)).start() for _ in range(60)]"

UNWAITED = """import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(40):
    if os.fork() == 0:
        while time.process_time() < 0.4: pass
        os._exit(0)
    try: os.wait()
    except OSError: pass"""

# name: (limit, value, script)
CASES = {
    "one large process": ("memory", "64M", python(HOLD % 300)),
    "several small processes": ("memory", "100M", f"for i in 1 2 3 4 5; do {python(HOLD % 40)} & done; wait"),
    "files in memory": ("memory", "64M", "head -c 200M /dev/zero >/dev/shm/file; sleep 20"),
    "processes": ("processes", "20", "for i in $(seq 60); do sleep 20 & done; wait"),
    "processes left behind": ("processes", "5", "for i in 1 2 3 4 5 6 7 8 9; do sleep 20 & done"),
    "threads": ("processes", "20", python(THREADS)),
    "a busy loop": ("cpu_time", "1s", "timeout 20 sh -c 'while :; do :; done'"),
    "children that nobody waits for": ("cpu_time", "1s", python(UNWAITED)),
    "short-lived children": ("cpu_time", "1s", "timeout 20 sh -c 'while :; do /bin/true; done'"),
}


def swallowing(script):
    return f"echo kept >kept; ({script}) 2>/dev/null; exit 0"
