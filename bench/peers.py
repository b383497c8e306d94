"""nginx and squid, started for one benchmark on this network namespace's loopback."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import World


def unpacked(world: World, name: str) -> list[str]:
    usr = world.peers() / "debian/usr"
    return ["env", f"LD_LIBRARY_PATH={usr}/lib/{os.uname().machine}-linux-gnu", f"{usr}/sbin/{name}"]


@contextmanager
def serving(world: World, command: list[str], port: int) -> Iterator[None]:
    process = world.start(command, world.root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} did not start")
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def nginx(world: World, port: int, http: str) -> Iterator[None]:
    """One process, with no log, whose `http` block has these settings."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = " ".join(f"{kind}_temp_path {world.root}/nginx-{kind};" for kind in kinds)
    settings = world.root / f"nginx-{port}.conf"
    settings.write_text(
        f"""daemon off; master_process off; pid {settings}.pid; events {{ worker_connections 4096; }}
        http {{ {paths} access_log off; sendfile on; keepalive_requests 100000000; {http} }}"""
    )
    command = ["prlimit", "--nofile=4096", *unpacked(world, "nginx"), "-e", "stderr", "-c", str(settings)]
    with serving(world, command, port):
        yield


def relay_settings(port: int, origin: int) -> str:
    return f"""upstream origin {{ server 127.0.0.1:{origin}; keepalive 8; keepalive_requests 100000000; }}
        server {{ listen 127.0.0.1:{port}; client_max_body_size 0; client_body_buffer_size 64m; location / {{
            proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
        }} }}"""


@contextmanager
def squid(world: World, port: int) -> Iterator[None]:
    settings = Path(world.root, "squid.conf")
    lines = [f"http_port 127.0.0.1:{port}", "http_access allow all", "cache deny all", "access_log none"]
    lines += ["pid_filename none", "pinger_enable off", "dns_nameservers 127.0.0.1"]
    share = world.peers() / "debian/usr/share"
    lines += [f"mime_table {share}/squid/mime.conf", f"icon_directory {share}/squid/icons", "unlinkd_program /bin/cat"]
    lines += [f"error_directory {share}/squid-langpack/en", "logfile_daemon /bin/cat", "err_page_stylesheet none"]
    lines += [f"cache_log {world.root}/squid.log"]  # not /dev/null: as root, squid changes its log's owner
    settings.write_text("\n".join([*lines, "visible_hostname localhost", ""]))
    # Its shared memory is left behind when it is killed, so it gets a /dev/shm of its own.
    own_memory = ["bwrap", "--dev-bind", "/", "/", "--perms", "1777", "--tmpfs", "/dev/shm", "--die-with-parent"]
    as_user = ["--unshare-user", "--uid", "1000", "--gid", "1000"]
    with serving(world, [*own_memory, *as_user, *unpacked(world, "squid"), "-N", "-f", str(settings)], port):
        yield
