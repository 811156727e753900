"""The default memory limit follows that of a container or a service, which a mount namespace stands in for."""

import json
import os
import subprocess

import pytest


@pytest.mark.parametrize(
    ("group", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/slice/etl.service", "slice/etl.service/memory.max"),
        ("0::/slice/etl.service", "slice/memory.max"),
        ("4:memory:/docker/unseen", "memory/memory.limit_in_bytes"),
        ("4:memory:/slice/etl.service", "memory/slice/etl.service/memory.limit_in_bytes"),
    ],
)
def test_the_default_memory_is_half_of_the_control_groups(anabranch, tmp_path, group, file):
    limited = f"""
        set -e; mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup
        echo {group} >own; mount --bind own /proc/$$/cgroup
        mkdir -p "$(dirname {file})"; echo 400000000 >{file}
        exec "$@"
    """
    state = ("--state", tmp_path / "state.db")
    serve = (os.path.abspath(os.environ["ANABRANCH"]), "serve", "--listen", "127.0.0.1:0", *state)
    command = ("unshare", "--map-root-user", "--mount", "sh", "-c", limited, "sh", *serve)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline().startswith(b"the web UI")
            assert [worker["memory"] for worker in json.loads(anabranch("job", "workers", "--json", *state))] == [
                200_000_000
            ]
        finally:
            server.terminate()
