"""A whole system: /etc, /var and /sys, the size of the machine, and deaths that the summary explains."""

import os
import platform

import pytest

KEY = "-----BEGIN PRIVATE KEY-----\n" + "Y2FuYXJ5" * 16 + "\n-----END PRIVATE KEY-----\n"
HEAP = """public class Heap { public static void main(String[] a) {
    System.out.println(Runtime.getRuntime().maxMemory() >> 20);
    System.out.println(Runtime.getRuntime().availableProcessors()); } }"""


def install(box, files, unlisted=()):
    """Adds a package with these files in /etc/made-up to the system that the box's commands see."""
    for name, contents in files.items():
        box.etc(f"made-up/{name}", *contents if isinstance(contents, tuple) else [contents])
    listed = [f"/etc/made-up/{name}" for name in files if name not in unlisted] + ["/var/lib/dpkg/made-up"]
    box.write(box.root / "dpkg/info/made-up.list", "\n".join(listed))
    box.write(box.root / "dpkg/made-up/data", "canary")
    box.mounts.append(f"mount -t overlay -o lowerdir={box.root}/dpkg:/var/lib/dpkg none /var/lib/dpkg")


@pytest.mark.both_tiers
def test_what_packages_installed_is_there_without_secrets(box):
    files = {
        "plain": "colour = green\n",
        "mixed": "colour = red\npassword = canary\nrequirepass canary\nurl = https://me:canary@a.test/\n"
        "token:\n  canary\n# old secret: canary\nlast = 1\n",
        "settings.xml": "<server><id>mirror</id><password>canary</password></server>\n",
        "server.pem": KEY,
        "closed": ("canary", 0o640),
        "local": "canary",
    }
    install(box, files, unlisted=["local"])
    shown = box.sh("cd /etc/made-up; ls; cat *; ls -A /var/lib/dpkg/made-up; ! touch new 2>/dev/null")
    assert shown.split()[:3] == ["mixed", "plain", "settings.xml"] and "canary" not in shown and "data" not in shown
    assert all(kept in shown for kept in ("green", "colour = red", "https://a.test/", "last = 1", "<id>mirror"))


def test_a_change_to_the_system_shows_in_the_next_run_alone(box):
    install(box, {"plain": "one\n"})
    running = box.start("cat /etc/made-up/plain; read _; cat /etc/made-up/plain", stdin=-1)
    box.etc("made-up/plain", "two\n")
    assert box.sh("cat /etc/made-up/plain") == "two\n"
    assert running.communicate("\n")[0] == "one\n"
    box.etc("made-up/plain", "two\n", 0o600)
    box.sh("test ! -e /etc/made-up/plain")
    assert len(os.listdir(box.state / "system")) == 2  # the list, and one copy


def test_a_grant_can_lie_in_etc(box):
    box.etc("made-up/local", "mine\n")
    assert box.sh("cat /etc/made-up/local", "--read", "/etc/made-up/local") == "mine\n"


def test_chromium_renders_a_page(user_box):
    user_box.write("page.html", '<script>document.write("sum " + 6 * 7)</script>')
    assert "sum 42" in user_box.sh("chromium --headless --no-sandbox --dump-dom page.html")


@pytest.mark.both_tiers
def test_lscpu_counts_the_processors_that_the_run_has(box):
    shown = box.sh("lscpu --parse=CPU | grep -vc '#'; nproc; getconf _NPROCESSORS_ONLN", "--limit", "cpus=1")
    assert shown.split() == ["1"] * 3


@pytest.mark.container_only
def test_sys_has_nothing_about_devices(box):
    assert box.sh("ls /sys /sys/devices /sys/devices/system | xargs").split()[1::2] == ["devices", "system", "cpu"]


@pytest.mark.parametrize("nested", ["false", "true"])
@pytest.mark.container_only
def test_runtimes_size_themselves_by_the_limits(box, nested):
    box.write("Heap.java", HEAP)
    flags = "--policy", box.policy(f"defaults: {{nested: {nested}, limits: {{memory: 512M, cpus: 1}}}}")
    script = "java Heap.java; echo $(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE))); cat /sys/fs/cgroup/memory.max"
    heap, processors, *memory = map(int, box.sh(script, *flags).split())
    assert heap <= 256 and processors == 1 and memory == [512 << 20] * 2


@pytest.mark.container_only
def test_free_shows_the_limit(box):
    assert box.sh("free -m", "--limit", "memory=300M").splitlines()[1].split()[1] == "300"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs i386's system calls")
@pytest.mark.parametrize("script", ["exec ./tool", "./tool || :", "trap '' SYS; ./tool || :"])
@pytest.mark.container_only
def test_a_kill_by_seccomp_is_explained(box, script):
    box.write("tool.s", ".globl _start\n_start: mov $4, %eax; mov $1, %ebx; mov $_start, %ecx; mov $1, %edx\n"
              "int $0x80; jmp _start\n")  # fmt: skip
    box.host("as --32 -o tool.o tool.s; ld -m elf_i386 -o tool tool.o")
    done = box.cordon("run", "sh", "-c", script, status=159 if "exec" in script else 0, text=False)
    assert b"killed tool, because 32-bit programs are refused" in done.stderr and done.stdout == b""


def test_a_system_without_var_lib_is_named(root_box):
    box = root_box
    script = (
        f"mkdir /mnt/tmp; mount --rbind /var/tmp /mnt/tmp; mount --rbind /mnt /var; cd {box.project}; exec $0 run true"
    )
    command = ["unshare", "-m", "sh", "-ec", "mount -t tmpfs none /mnt; " + script, box.program]
    assert "has no /var/lib" in box.call(command, status=125).stderr


def test_root_without_capabilities_is_named(root_box):
    for arguments, status in ((["run", "true"], 125), (["doctor"], 1)):
        done = root_box.call(
            ["setpriv", "--bounding-set=-all", "--inh-caps=-all", root_box.program, *arguments], status
        )
        assert "root without CAP_SYS_ADMIN" in done.stdout + done.stderr and "runAsUser" in done.stdout + done.stderr


def test_the_usual_places_for_locks_and_sockets_can_be_written(box):
    done = box.cordon("run", "sh", "-ec", "touch /var/lock/a /var/run/postgresql/b; getent hosts $(hostname)")
    assert "looked up" not in done.stderr
