"""The private Ray that the command starts. The executor contract covers the rest."""

import ipaddress
import re
import shutil
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import SEARCH_STUDY, filter_alive, wait_for_exit, wait_until

pytestmark = pytest.mark.ray
SLOW_STUDY = SEARCH_STUDY | {"config": {"sleep": 0.1}, "arms": {"a": {}, "b": {"config": {"offset": 0.5}}}}


def list_socket_hosts(processes):
    hosts = set()
    for process in filter_alive(processes):
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            hosts |= {
                ipaddress.ip_address(end.ip)
                for socket in sockets
                for end in (socket.laddr, socket.raddr)
                if end
            }
    return hosts


@pytest.mark.page
def test_ray_binds_only_loopback_shows_trial_logs_and_leaves_no_files(project):
    process = project.write_study(**SLOW_STUDY).start_run(dashboard=True)
    lines = [process.stderr.readline() for _ in range(4)]
    address = re.search(r"Dashboard: (http://127\.0\.0\.1:\d+)", "".join(lines))[1]
    assert "get-auth-token" in lines[3]
    wait_until(lambda: project.read_calls("train"))
    descendants = psutil.Process(process.pid).children(recursive=True)
    hosts = list_socket_hosts(descendants)
    assert hosts and all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert opener.open(address).status == 200
    with pytest.raises(urllib.error.HTTPError, match="401"):
        opener.open(f"{address}/api/jobs/")
    scratch = Path(descendants[0].cmdline()[-1])
    heading = re.compile(r"=== [ab], trial \d ===\nsearched: x=.*\nconfig: \{sleep: 0.1")
    wait_until(
        lambda: any(
            heading.search(log.read_text()) for log in scratch.glob("session_latest/logs/worker-*.out")
        ),
        timeout=5,
    )

    result = wait_for_exit(process)
    assert result.returncode == 0
    assert result.stdout.startswith("| arm")
    assert all(
        re.match(r"\[\d+ s\] [ab]: |The tables|Slots are", line) for line in result.stderr.splitlines()
    )
    assert len({call["parent_pid"] for call in project.read_calls("train")}) <= 2  # the actors were reused
    assert not filter_alive(descendants) and not scratch.exists()


@pytest.mark.page
def test_nothing_is_sent_beyond_loopback(project):
    isolation = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if not (shutil.which("strace") and shutil.which("unshare")) or subprocess.call([*isolation, "true"]):
        pytest.skip("needs strace, ip and a network namespace")
    trace_file = project.path / "trace.txt"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,sendto,sendmmsg",
        "-o",
        str(trace_file),
    ]
    project.write_study(config={"sleep": 2}, final={"seeds": 2})
    assert project.complete_run(dashboard=True, prefix=isolation + strace).returncode == 0
    trace = trace_file.read_text()
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in trace


def test_variable_set_on_import_reaches_ray_and_killed_driver_stops_the_run(project, run_uninterrupted):
    project.write_study(**SLOW_STUDY | {"task": "configuring.py:Toy"})
    (project.path / "configuring.py").write_text(
        "import os\nfrom toy import Toy\nos.environ['RAY_OVERRIDE_RESOURCES'] = '{\"CPU\": 1}'\n"
    )
    process = project.start_run()
    wait_until(lambda: len(project.read_calls("train")) >= 10)
    [driver] = psutil.Process(process.pid).children()
    descendants = driver.children(recursive=True)
    driver.kill()
    result = wait_for_exit(process)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "Ray is up: 1 CPU," in result.stderr and "its driver process died" in result.stderr
    wait_until(lambda: not filter_alive(descendants), timeout=5)
    assert project.complete_run("--executor", "local").returncode == 0
    assert project.read_tables() == run_uninterrupted(SLOW_STUDY).read_tables()
