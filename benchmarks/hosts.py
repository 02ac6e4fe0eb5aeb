"""A Ray cluster of three hosts on this machine, each with its own address and disk, that can be cut off.

The hosts are Linux network namespaces on a bridge that leads nowhere else. The program that makes them is the head's
host, and has namespaces of its own too, so the kernel removes every process, link and file of theirs when it ends.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil
import ray


class Host(NamedTuple):
    name: str  # of its cable's end at the bridge, too
    address: str
    cpus: int
    resources: dict[str, float]


HEAD = Host("head", "192.168.50.1", 1, {})
TRAINER = Host("trainer", "192.168.50.2", 4, {"learns": 1})
RENDERER = Host("renderer", "192.168.50.3", 4, {"learns": 1, "renders": 1})
JOBS = "http://127.0.0.1:8265"

_DISK = "HOSTS_DISK"  # the variable that names the folder where each host mounts its own disk
_START_WITHIN_S = 180


def can_isolate() -> bool:
    probe = _in_namespaces("ip link add one type bridge && ip link add two type veth peer name three")
    with suppress(FileNotFoundError):
        return subprocess.run(probe, capture_output=True).returncode == 0
    return False


def run_isolated(*command: str, **options: Any) -> subprocess.CompletedProcess[Any]:
    """Run a command that may make `Hosts`. The options are those of `subprocess.run`."""
    with tempfile.TemporaryDirectory(dir="/tmp") as disk:  # Ray's sockets need a short path
        kept = {name: value for name, value in options.pop("env", os.environ).items() if name != "RAY_ADDRESS"}
        env = kept | dict.fromkeys([_DISK, "HOME", "TMPDIR", "RAY_TMPDIR"], disk)
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        script = f'mount -t tmpfs disk "${_DISK}" && ip link set lo up && "$@"; exit'
        return subprocess.run([*_in_namespaces(script), *command], env=env, **options)


def isolate() -> None:
    """Start this program again by `run_isolated`, and exit with it, unless it was started so."""
    if _DISK in os.environ:
        return
    if not can_isolate():
        sys.exit("This needs Linux, iproute2, and the right to make network namespaces.")
    sys.exit(run_isolated(sys.executable, *sys.orig_argv[1:]).returncode)


def _in_namespaces(script: str) -> list[str]:
    """The shell is the first process there, so all others die with it, and it dies with the caller."""
    user = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *user, "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    return ["setpriv", "--pdeathsig", "KILL", *unshare, "sh", "-c", script, "hosts"]


class Hosts:
    """Starts the cluster, and names it in `RAY_ADDRESS`. With `jobs`, the head takes submitted jobs at `JOBS`."""

    def __init__(self, *, jobs: bool = False) -> None:
        if _DISK not in os.environ:
            raise RuntimeError("Hosts would change this machine's network. Call isolate() first, or use run_isolated.")
        self._disk = Path(os.environ[_DISK])
        self._jobs = jobs
        self._namespaces: dict[str, subprocess.Popen[bytes]] = {}  # by host, a process that keeps them
        self._nodes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        (self._disk / "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks which cloud it is in
        os.environ |= {"RAY_AUTH_TOKEN": secrets.token_hex(), "RAY_USAGE_STATS_ENABLED": "0"}
        _ip("link add switch type bridge", f"address add {HEAD.address}/24 dev switch", "link set switch up")
        self._start_ray(HEAD, "--head", f"--include-dashboard={self._jobs}")
        self._await_ray(HEAD)
        os.environ["RAY_ADDRESS"] = f"{HEAD.address}:6379"
        for host in (TRAINER, RENDERER):
            self._plug_in(host)
            self._start_ray(host, f"--address={os.environ['RAY_ADDRESS']}")
        for host in (TRAINER, RENDERER):
            self._await_ray(host)
        return self

    def __exit__(self, *_: object) -> None:
        ray.shutdown()  # a driver whose node is killed exits
        for name in list(self._nodes):
            self._kill_ray(name)
        del os.environ["RAY_ADDRESS"]

    def cut_off(self, host: Host) -> None:
        """Its processes live on, and nobody is told: no connection is closed, and packets just go unanswered."""
        _ip(f"link set {host.name} nomaster")

    def reconnect(self, host: Host) -> None:
        _ip(f"link set {host.name} master switch")

    def restart_ray(self, host: Host) -> None:
        """As a service manager would. Ray never takes back a node that it has given up."""
        self._kill_ray(host.name)
        self._start_ray(host, f"--address={os.environ['RAY_ADDRESS']}")
        self._await_ray(host)

    def processes_on(self, host: Host) -> list[psutil.Process]:
        """Ray's, with its actors."""
        keeper = self._namespaces[host.name].pid
        network = os.readlink(f"/proc/{keeper}/ns/net")
        found = []
        for process in psutil.process_iter():
            with suppress(OSError):
                if process.pid != keeper and os.readlink(f"/proc/{process.pid}/ns/net") == network:
                    found.append(process)
        return found

    def _plug_in(self, host: Host) -> None:
        script = f'mount -t tmpfs disk "${_DISK}" && echo mounted && exec sleep infinity'
        keeper = subprocess.Popen(["unshare", "--net", "--mount", "sh", "-c", script], stdout=subprocess.PIPE)
        assert keeper.stdout
        keeper.stdout.readline()
        self._namespaces[host.name] = keeper
        _ip(f"link add {host.name} type veth peer name eth0 netns {keeper.pid}", f"link set {host.name} up")
        _ip("link set lo up", f"address add {host.address}/24 dev eth0", "link set eth0 up", prefix=self._on(host))
        self.reconnect(host)

    def _on(self, host: Host) -> list[str]:
        """What to put before a command, to run it there."""
        if host is HEAD:
            return []
        return ["nsenter", f"--target={self._namespaces[host.name].pid}", "--net", "--mount", f"--wd={self._disk}"]

    def _start_ray(self, host: Host, *options: str) -> None:
        node = [f"--node-ip-address={host.address}", f"--num-cpus={host.cpus}", "--object-store-memory=200000000"]
        command = ["ray", "start", "--block", *node, f"--resources={json.dumps(host.resources)}", *options]
        with self._log(host).open("wb") as log:
            self._nodes[host.name] = subprocess.Popen(
                [*self._on(host), *command], stdout=log, stderr=log, start_new_session=True
            )

    def _await_ray(self, host: Host) -> None:
        deadline = time.monotonic() + _START_WITHIN_S
        while "Ray runtime started" not in (said := self._log(host).read_text()):
            if self._nodes[host.name].poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Ray did not start on the {host.name}:\n{said}")
            time.sleep(0.2)

    def _kill_ray(self, name: str) -> None:
        node = self._nodes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(node.pid, signal.SIGKILL)
        node.wait()

    def _log(self, host: Host) -> Path:
        return self._disk / f"{host.name}.log"


def _ip(*commands: str, prefix: list[str] | None = None) -> None:
    subprocess.run([*(prefix or []), "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
