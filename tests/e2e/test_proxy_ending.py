"""When a run ends, its proxy begins nothing more, reports what was open, and goes."""

import ctypes
import os
import select
import signal
import subprocess
import threading

import pytest
from box import proxy_of, status_of, wait_for
from servers import Raw
from test_egress import RAW, rule, rules

SYS_PIDFD_GETFD, PROXY_CHANNEL_FD = 438, 3


def freeze_proxy(run):
    proxy = proxy_of(run.pid)
    os.kill(proxy, signal.SIGSTOP)
    wait_for(lambda: status_of(proxy)["State"].startswith("T"))
    return proxy


def end_while_the_proxy_is_busy(run, meanwhile):
    """The proxy goes on only once it has been dismissed, which shows on its end of the channel."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to look at the proxy's channel")
    pidfd = os.pidfd_open(freeze_proxy(run))
    channel = ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, pidfd, PROXY_CHANNEL_FD, 0)
    assert channel >= 0
    watch = select.poll()
    watch.register(channel, select.POLLRDHUP)
    meanwhile()
    run.terminate()
    assert watch.poll(20_000)
    os.close(channel)
    signal.pidfd_send_signal(pidfd, signal.SIGCONT)
    os.close(pidfd)
    assert run.wait(30) == 128 + signal.SIGTERM


@pytest.mark.both_tiers
@pytest.mark.parametrize("ending, status", [("", 0), ("tunnel(target); time.sleep(60)", 124)], ids=["exit", "limit"])
def test_a_tunnel_that_outlasts_the_run_is_logged_with_its_bytes(box, serve, ending, status):
    over = threading.Event()
    server = serve(Raw(lambda connection: (connection.recv(5), connection.sendall(b"welcome"), over.wait(60))))
    program = f"""target = "site.example.test:{server.port}"
held = tunnel(target)[0]
held.sendall(b"hello")
held.recv(7)
{ending}"""
    box.python(RAW + program, *rules(box, rule(server)), "--limit", "requests=1", status=status)
    over.set()
    (reply,) = box.events("reply")
    assert (reply["address"], reply["sent"], reply["received"]) == ("127.0.0.1", 5, 7)
    assert reply["reason"] == "it was still open when the run ended"


@pytest.mark.both_tiers
def test_a_request_that_the_proxy_had_not_begun_does_not_go_out(box, web):
    program = f"""import http.client, time
connection = http.client.HTTPConnection("localhost", 28787)
connection.request("GET", "{web.url}/first")
print(connection.getresponse().read())
input()
connection.request("GET", "{web.url}/late")
time.sleep(0.3)
print("sent")
input()"""
    command = [box.program, "run", *rules(box, rule(web)), "python3", "-uc", program]
    run = box.popen(command, stdin=subprocess.PIPE, bufsize=1)
    assert "page" in run.stdout.readline()
    end_while_the_proxy_is_busy(run, lambda: (run.stdin.write("\n"), run.stdout.readline()))
    assert [request.path for request in web.requests] == ["/first"]
    assert [event["path"] for event in box.events("request")] == ["/first"]


@pytest.mark.both_tiers
def test_a_question_that_the_end_cuts_off_is_not_blamed_on_the_agent(box, web):
    script = f"echo; curl -s {web.url}/ & read go; yes"
    run = box.start(script, *rules(box, rule(web, "ask: true")), "--limit=output=10k", stdin=subprocess.PIPE)
    box.waiting()
    run.communicate("\n", timeout=30)
    assert run.returncode == 124 and not web.requests
    assert [event["reason"] for event in box.events("verdict")] == ["the run ended first"]


def test_a_stuck_proxy_does_not_keep_the_run_from_ending(user_box, web):
    run = user_box.start(f"curl -sS {web.url}/; cat", *rules(user_box, rule(web)), stdin=subprocess.PIPE)
    proxy = freeze_proxy(run)
    run.stdin.close()
    assert run.wait(30) == 0 and not os.path.exists(f"/proc/{proxy}")
