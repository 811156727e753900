"""PostgreSQL, MariaDB and MinIO on loopback. `scripts/test` installs them."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from pyarrow.fs import S3FileSystem

NOBODY = 65534  # the databases refuse to run as root
KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "store-secret", "AWS_REGION": "us-east-1"}
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
FOLDERS = ["/usr/sbin", CACHE / "anabranch-servers/bin", *Path("/usr/lib/postgresql").glob("*/bin")]
ENVIRONMENT = {**os.environ, "PATH": os.pathsep.join(map(str, [os.environ["PATH"], *FOLDERS]))}
SCRIPTS = {
    "postgres": """initdb -D data -U tester -A trust -E UTF8 --locale C --no-sync
        exec postgres -D data -h 127.0.0.1 -p $PORT -k '' -F -N 400""",
    "mariadb": """mariadb-install-db --no-defaults --datadir=$PWD/data --skip-test-db --innodb-log-file-size=8M
        exec mariadbd --no-defaults --datadir=$PWD/data --bind-address=127.0.0.1 --port=$PORT --socket=$PWD/socket \
            --skip-grant-tables --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=0""",
    "s3": """MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY MINIO_BROWSER=off \
        MINIO_UPDATE=off exec minio server data --address 127.0.0.1:$PORT""",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Servers:
    def __init__(self, stack, kinds=SCRIPTS):
        self.ports = {}
        for kind in kinds:
            folder, self.ports[kind] = stack.enter_context(tempfile.TemporaryDirectory()), free_port()
            user = NOBODY if os.geteuid() == 0 and kind != "s3" else None
            if user:
                shutil.chown(folder, user)
            variables = {**ENVIRONMENT, **KEYS, "PORT": str(self.ports[kind]), "HOME": folder, "TMPDIR": folder}
            command = ["bash", "-ec", f"exec >log 2>&1; {SCRIPTS[kind]}"]
            server = stack.enter_context(subprocess.Popen(command, cwd=folder, env=variables, user=user))
            stack.callback(server.terminate)
            deadline = time.monotonic() + 180
            while not self.is_ready(kind):
                assert server.poll() is None and time.monotonic() < deadline, Path(folder, "log").read_text()
                time.sleep(0.2)

    def is_ready(self, kind):
        try:
            if kind == "s3":
                socket.create_connection(("127.0.0.1", self.ports[kind])).close()
                self.store().create_dir("lake")
            else:
                self.query(kind, {"postgres": "postgres", "mariadb": "mysql"}[kind], "select 1")
        except (OSError, subprocess.CalledProcessError):
            return False
        return True

    def store(self):
        key, secret, region = KEYS.values()
        endpoint = f"http://127.0.0.1:{self.ports['s3']}"
        return S3FileSystem(
            access_key=key, secret_key=secret, region=region, endpoint_override=endpoint, allow_bucket_creation=True
        )

    def query(self, kind, database, sql):
        """The rows, which must be of whole numbers, through the server's own client."""
        port = str(self.ports[kind])
        if kind == "postgres":
            client = ["psql", "-XAtq", "-F", " ", "-h", "127.0.0.1", "-p", port, "-U", "tester", database, "-c"]
        else:
            client = ["mariadb", "--no-defaults", "-NB", "-h", "127.0.0.1", "-P", port, database, "-e"]
        done = subprocess.run([*client, sql], env=ENVIRONMENT, capture_output=True, text=True, check=True)
        return [tuple(map(int, line.split())) for line in done.stdout.splitlines()]
