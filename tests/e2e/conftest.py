import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import tiers
from box import KEY, ORDINARY_ID, Box
from buggy import Project
from providers import Provider
from scripted_model import ScriptedModel, Step
from servers import Web, make_certificate


def pytest_addoption(parser):
    parser.addoption("--build", default="build", help="the build directory to test")
    parser.addoption("--agents", default="build-agents", help="where scripts/install-agents put the agents")
    parser.addoption("--tier", choices=["some", "all"], default="some", help="how many of the tests run in a VM too")
    parser.addoption("--one-user", action="store_true", help="run each case as root or as the user, not as both")
    parser.addoption("--one-in", type=int, default=1, help="run one case in this many, the same ones every time")
    parser.addoption("--firecracker", help="run the tests marked firecracker, with this program")
    parser.addoption(
        "--kvm", action="store_true", help="KVM works here: run the tests marked kvm, and expect no emulation"
    )
    parser.addoption("--cluster", action="store_true", help="this is scripts/in-cluster: run the tests marked cluster")
    parser.addoption("--shared", help="keep the programs and the guests' caches in this directory, for the next time")


def pytest_configure(config):
    own = ["lo", "cluster", "node1", "node2"] if config.getoption("cluster") else ["lo"]
    if [name for _, name in socket.if_nameindex()] != own:
        raise pytest.UsageError("Run the tests in a network namespace of their own: scripts/in-own-network ...")
    os.umask(0o022)
    # Under nohup, or as a shell's background job, these are ignored, and every child would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    if hasattr(config, "workerinput"):
        config.shared = Path(config.workerinput["shared"])
        return
    config.shared = Path(config.getoption("shared") or tempfile.mkdtemp(prefix="cordon-test-", dir="/var/tmp"))
    if not config.getoption("shared"):
        config.add_cleanup(lambda: remove(config.shared))
    tiers.fill(config.shared, Path(config.getoption("build")))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["shared"] = str(node.config.shared)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    if "box" in metafunc.fixturenames:
        metafunc.parametrize("box", tiers.variants(metafunc.definition), indirect=True)


def pytest_collection_modifyitems(config, items):
    for need in ("kvm", "firecracker", "cluster"):
        items[:] = [item for item in items if config.getoption(need) or not item.get_closest_marker(need)]
    if config.getoption("tier") != "all":
        items[:] = filter(tiers.is_run_by_default, items)
    if config.getoption("one_user"):
        items[:] = tiers.one_user_each(items)
    items[:] = items[:: config.getoption("one_in")]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI skips nothing: {report.longrepr}"


def remove(path):
    subprocess.run(["chmod", "-Rf", "u+rwx", path])
    subprocess.run(["rm", "-rf", path], check=True)


def link_or_copy(source, directory):
    if subprocess.run(["cp", "-al", source, directory], capture_output=True).returncode:
        remove(directory / source.name)
        subprocess.run(["cp", "-a", source, directory], check=True)


@pytest.fixture(scope="session")
def scratch():
    """On a real disk, and open to the ordinary user, whom the checkout may not be."""
    path = Path(tempfile.mkdtemp(prefix="cordon-test-", dir="/var/tmp"))
    path.chmod(0o755)
    yield path
    remove(path)


@pytest.fixture(scope="session")
def programs(pytestconfig):
    return pytestconfig.shared / "programs"


def installed(name, scratch, config):
    """A part of what scripts/install-agents made, where the ordinary user can reach it."""
    source = Path(config.getoption("agents"), name)
    if not source.exists():
        pytest.skip(f"{source} is missing: run scripts/install-agents")
    scratch.mkdir(exist_ok=True)
    link_or_copy(source, scratch)
    return scratch / name


@pytest.fixture(scope="session")
def agents(scratch, pytestconfig):
    """The directory that has the real agents' programs."""
    return installed("node_modules", scratch / "agents", pytestconfig) / ".bin"


@pytest.fixture(scope="session")
def sdks(scratch, pytestconfig):
    """The directory that has the providers' Python packages."""
    return installed("sdks", scratch, pytestconfig)


@pytest.fixture(scope="session")
def aider(scratch, pytestconfig):
    """The directory that has it. Its own script names the place where it was installed."""
    program = installed("aider", scratch, pytestconfig) / "bin/aider"
    body = program.read_text().split("\n", 1)[1]
    program.unlink()
    program.write_text(f"#!{program.parent}/python3\n{body}")
    program.chmod(0o755)
    return program.parent


@pytest.fixture(scope="session")
def harness_python(scratch, pytestconfig):
    """A Python that has Inspect, the MCP SDK, and the package cordon, from a wheel that is built here."""
    python = installed("harnesses", scratch, pytestconfig) / "bin/python3"
    pip = [python, "-m", "pip", "--quiet", "--isolated", "--disable-pip-version-check", "--no-cache-dir"]
    source = shutil.copytree(Path(__file__).parents[2] / "python", scratch / "python")
    subprocess.run([*pip, "wheel", "--no-index", "--no-build-isolation", "-w", scratch, source], check=True, env={})
    subprocess.run([*pip, "install", "--no-index", *scratch.glob("cordon-*.whl")], check=True, env={})
    return python


@pytest.fixture(scope="session")
def node(scratch):
    """The directory that has node and npm, where the ordinary user can reach it."""
    program = Path(shutil.which("node") or pytest.skip("node is not installed")).resolve()
    if program.is_relative_to("/usr"):
        return program.parent
    return shutil.copytree(program.parents[1], scratch / "node", symlinks=True) / "bin"


@pytest.fixture
def make_box(scratch, programs, pytestconfig):
    boxes = []

    def make(who, tier="container", warm=True):
        if who == "root" and os.geteuid() != 0:
            pytest.skip("needs root")
        root = Path(tempfile.mkdtemp(dir=scratch))
        uid = 0 if who == "root" else os.geteuid() or ORDINARY_ID
        boxes.append(Box(root, programs, uid, tier))
        if tier == "vm":
            boxes[-1].env.update(tiers.vm_environment(pytestconfig.shared, uid))
        if tier == "vm" and warm:
            tiers.warm_up(boxes[-1])
            if pytestconfig.getoption("kvm"):
                assert Path(boxes[-1].env["CORDON_CACHE_DIR"], "accelerator").read_text().endswith(" kvm\n")
        return boxes[-1]

    yield make
    for one in boxes:
        one.close()
        remove(one.root)


@pytest.fixture
def box(request, make_box):
    return make_box(*request.param)


@pytest.fixture
def user_box(make_box):
    return make_box("user")


@pytest.fixture
def project(make_box):
    """One with planted bugs, for a user who can start VMs."""
    return Project(make_box("user", "vm"))


@pytest.fixture
def root_box(make_box):
    return make_box("root")


@pytest.fixture
def model(box):
    """A scripted model, which the built-in model `anthropic` leads to."""
    server = ScriptedModel(KEY, [Step("scripted reply")])
    box.env.update(ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=server.url)
    yield server
    server.close()


@pytest.fixture
def serve():
    """Takes a server, and closes it after the test."""
    servers = []
    yield lambda server: servers.append(server) or server
    for server in servers:
        server.close()


@pytest.fixture
def provider(box, serve):
    """A scripted model with every API, which all the built-in models lead to. Programs inside can import asker."""
    server = serve(Provider(KEY))
    box.env.update(ANTHROPIC_API_KEY=KEY, OPENAI_API_KEY=KEY, GEMINI_API_KEY=KEY)
    box.env.update(ANTHROPIC_BASE_URL=server.url, OPENAI_BASE_URL=server.url, GOOGLE_GEMINI_BASE_URL=server.url)
    box.write("asker.py", Path(__file__).with_name("asker.py").read_text())
    return server


@pytest.fixture
def web(serve):
    server = serve(Web())
    server.url, server.tls = f"http://site.example.test:{server.port}", False
    return server


@pytest.fixture
def tls_web(box, serve):
    """Its authority is ca.pem, beside the box's policy."""
    server = serve(Web(make_certificate(box.root, "ca")))
    server.url, server.tls = f"https://site.example.test:{server.port}", True
    return server
