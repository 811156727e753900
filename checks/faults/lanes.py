"""The three ways to run a pipeline. A lane has its own small disk, links to the servers, and processes."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from relay import Relay
from servers import KEYS

BINARY = os.path.abspath(os.environ["ANABRANCH"])


class Local:
    # Whether a run that has failed is run again by its user.
    needs_reruns = True

    def __init__(self, folder, servers, stack):
        self.folder, self.stack, self.daemons = folder, stack, {}
        (folder / "disk").mkdir(parents=True)
        self.log = stack.enter_context((folder / "log").open("a"))
        script = "mount -t tmpfs -o size=64m none disk && mkdir disk/tmp && echo && exec cat"
        holder = self.spawn("unshare", "--map-root-user", "--mount", "sh", "-c", script, stdin=subprocess.PIPE)
        assert holder.stdout.readline(), "namespaces cannot be made here"
        self.enter = ("nsenter", f"--target={holder.pid}", "--user", "--mount", "--wd", "--preserve-credentials")
        self.disk = Path(f"/proc/{holder.pid}/root{folder}/disk")

        self.links = {kind: Relay(port, stack) for kind, port in servers.ports.items()}
        servers.query("postgres", "postgres", f"create database {folder.name}")
        servers.query("mariadb", "mysql", f"create database {folder.name}")
        self.variables = {
            **KEYS,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.links['s3'].port}",
            "POSTGRES": f"postgres://tester@127.0.0.1:{self.links['postgres'].port}/{folder.name}",
            "MARIADB": f"mysql://tester@127.0.0.1:{self.links['mariadb'].port}/{folder.name}",
            "SQLITE": f"sqlite:{folder}/disk/sqlite.db",
            "TMPDIR": f"{folder}/disk/tmp",
            "XDG_STATE_HOME": f"{folder}/state",
        }
        self.open(servers)

    def open(self, servers):
        pass

    def spawn(self, *command, **options):
        options = {"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": self.log, "text": True, **options}
        child = self.stack.enter_context(subprocess.Popen(list(map(str, command)), **options))
        self.stack.callback(child.kill)
        return child

    def anabranch(self, *arguments, **options):
        return self.spawn(*self.enter, BINARY, *arguments, env={**os.environ, **self.variables}, **options)

    def start_daemon(self, *arguments):
        self.daemons[arguments] = self.anabranch(*arguments, stdout=self.log)

    def revive(self):
        for arguments in [arguments for arguments, daemon in self.daemons.items() if daemon.poll() is not None]:
            self.start_daemon(*arguments)

    def start_run(self, batch, *flags):
        return self.anabranch("run", "-q", "load.yaml", "--run-id", batch, *flags, stdout=self.log)

    def victims(self, run):
        return [run.pid]

    def is_ready(self):
        return True

    def fill_disk(self, room):
        """Leaves `room` bytes free, and returns the file that takes the rest."""
        ballast = self.disk / "tmp/ballast"
        with ballast.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        os.truncate(ballast, max(0, ballast.stat().st_size - room))
        return ballast


class Cluster(Local):
    def open(self, servers):
        scheduler = self.anabranch("cluster", "scheduler", "--listen", "127.0.0.1:0")
        self.address = scheduler.stdout.readline().split()[-1]
        self.daemons["cluster", "scheduler", "--listen", self.address] = scheduler
        self.links["scheduler"] = link = Relay(int(self.address.split(":")[1]), self.stack)
        for name in "ab":
            flags = ["--scheduler", f"127.0.0.1:{link.port}", "--name", name, "--work-dir", f"disk/tmp/{name}"]
            self.start_daemon("cluster", "executor", *flags, "--threads", "1")

    def start_run(self, batch):
        return super().start_run(batch, "--cluster", self.address)

    def victims(self, run):
        return [run.pid, *(daemon.pid for daemon in self.daemons.values())]

    def is_ready(self):
        status = self.anabranch("cluster", "status", "--json", "--scheduler", self.address)
        return status.communicate()[0].count('"ready"') == 2


class Queue(Local):
    needs_reruns = False

    def open(self, servers):
        self.state = f"postgres://tester@127.0.0.1:{servers.ports['postgres']}/{self.folder.name}"
        (self.folder / "load.yaml").write_text("steps: {a: {generate: {rows: 1, number: n}}, b: {write: '-'}}")
        add = ["job", "add", "load", "load.yaml", "--retries", 10, "--memory", "256MB", "--state", self.state]
        assert self.anabranch(*add).wait() == 0
        for name in "ab":
            self.start_daemon("worker", "--name", name, "--memory", "1GB", "--state", self.variables["POSTGRES"])

    def start_run(self, batch):
        return self.anabranch("job", "run", "load", "--wait", "--state", self.state, stdout=self.log)

    def victims(self, run):
        """The workers that have an attempt, and those attempts."""
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        workers = [daemon.pid for daemon in self.daemons.values()]
        return [pid for pair in parents.items() if pair[1] in workers for pid in pair]
