"""Real S3 and Dask servers for integration tests. Each is a process of its own, on 127.0.0.1."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from graphlake.storage import storage_for
from graphlake.storage.s3_client import client
from graphlake.tpugraphs.synthetic import layout_graph
from tests.lakes import STAGES, assert_same_tables, build, save

_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_KEY = "dummy-key"


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


@contextmanager
def program(*command, **options):
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def python(*arguments, **options):
    return program(sys.executable, *arguments, **options)


def require_program(name):
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH; see .ci/run")


@contextmanager
def closed_port():
    """One that refuses connections, and that nobody else can take meanwhile."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def moto(folder):
    log = folder / "log"
    with log.open("w") as output, python("-m", "moto.server", "-H", "127.0.0.1", "-p", 0, stderr=output):
        yield wait_until(lambda: next((word for word in log.read_text().split() if word.startswith("http://")), None))


@contextmanager
def minio(folder):
    require_program("minio")
    with closed_port() as port:
        address = f"127.0.0.1:{port}"
    settings = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MINIO_ROOT_USER": _KEY,
        "MINIO_ROOT_PASSWORD": _KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    with program("minio", "server", "--quiet", "--address", address, folder / "data", env=settings) as server:

        def is_ready():
            assert server.poll() is None, "MinIO has stopped"
            with suppress(OSError), closing(http.client.HTTPConnection(address, timeout=5)) as connection:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == 200

        wait_until(is_ready)
        yield f"http://{address}"


@contextmanager
def postgres():
    """The URL of an empty database."""
    import psycopg2

    require_program("initdb")
    with closed_port() as port:
        url = f"postgresql://dagster@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})  # It refuses to run as root.
        shutil.chown(folder, options.get("user", os.geteuid()))
        subprocess.run(
            ["initdb", "-D", "data", "-U", "dagster", "-A", "trust", "-E", "UTF8", "-N"], check=True, **options
        )
        with program("postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F", **options) as server:

            def is_ready():
                assert server.poll() is None, "PostgreSQL has stopped"
                with suppress(psycopg2.OperationalError), closing(psycopg2.connect(url)):
                    return True

            try:
                wait_until(is_ready)
                yield url.replace("postgresql", "postgresql+psycopg2")
            finally:
                server.send_signal(signal.SIGQUIT)
                server.wait(30)


@pytest.fixture(scope="session", params=["moto", "minio"])
def s3_endpoint(request, tmp_path_factory):
    with {"moto": moto, "minio": minio}[request.param](tmp_path_factory.mktemp(request.param)) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, tmp_path, monkeypatch):
    """The URL of an empty bucket. Nothing of the user's own AWS settings or cache is in reach."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _KEY,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    name = f"bucket-{uuid.uuid4().hex[:8]}"
    client().create_bucket(Bucket=name)
    return f"s3://{name}"


@contextmanager
def before_each_request(callback):
    """Calls it with the operation's name and arguments, for this process's requests to S3."""

    def handler(params, model, **_):
        callback(model.name, params)

    events = client().meta.events
    events.register("provide-client-params.s3", handler)
    try:
        yield
    finally:
        events.unregister("provide-client-params.s3", handler)


@contextmanager
def refusing(is_refused, status, code):
    """Plays a store that refuses some of this process's requests. `is_refused` gets each as it would be sent."""
    from botocore.awsrequest import AWSResponse

    def handler(request, **_):
        if is_refused(request):
            body = f"<Error><Code>{code}</Code></Error>".encode()
            return AWSResponse(request.url, status, {}, SimpleNamespace(stream=lambda: [body]))
        return None

    events = client().meta.events
    events.register("before-send.s3", handler)
    try:
        yield
    finally:
        events.unregister("before-send.s3", handler)


@contextmanager
def recorded_requests():
    operations = []
    with before_each_request(lambda operation, _: operations.append(operation)):
        yield operations


def copy_tree(source, target):
    """Between S3 and the disk, either way."""
    source, target = str(source), str(target)
    for path in storage_for(source).walk(source).files:
        storage_for(target).write(target + path.removeprefix(source), storage_for(source).read(path))
    return target


def urls_under(url):
    return sorted(storage_for(url).walk(url).files)


def small_source(folder, files=2):
    for seed in range(files):
        save(folder / f"layout/xla/random/train/model_{seed}.npz", layout_graph(seed))
    return folder


def assert_equals_a_local_run(lake, source, scratch, stages=STAGES):
    """`source` is a local copy of what went into the lake."""
    scratch = Path(scratch, uuid.uuid4().hex)
    build(source, scratch / "local", stages=stages)
    assert_same_tables(
        copy_tree(lake, scratch / "copy"), scratch / "local", ignoring=["source_path", "model_path"], stages=stages
    )
    assert not urls_under(f"{lake}/_graphlake/staging")


class Cluster(ExitStack):
    """`dask scheduler`, and the `dask worker` processes that a test adds."""

    def __init__(self, folder):
        super().__init__()
        self._folder, announcement = folder, folder / f"scheduler-{uuid.uuid4().hex}.json"
        self.scheduler = self._start("scheduler", "--port", 0, "--scheduler-file", announcement)
        try:
            wait_until(lambda: announcement.exists() and announcement.read_text().endswith("}"))
        except BaseException:
            self.close()
            raise
        self.address = json.loads(announcement.read_text())["address"]

    def add_worker(self, preload=None, **options):
        """`preload` is Python code for the worker to run first."""
        arguments = [self.address, "--nthreads", 1, "--no-nanny", "--local-directory", self._folder / "dask"]
        if preload:
            script = self._folder / f"preload_{uuid.uuid4().hex}.py"
            script.write_text(preload)
            arguments += ["--preload", script]
        return self._start("worker", *arguments, **options)

    def wait_for_workers(self, count):
        import distributed

        with distributed.Client(self.address, set_as_default=False) as watcher:
            watcher.wait_for_workers(count, timeout=120)

    def _start(self, *arguments, **options):
        return self.enter_context(python("-m", "dask", *arguments, *_ON_LOOPBACK, **options))


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as started:
        yield started


def cut_off_at(is_cut):
    """Within the block, the connection is reset for each S3 request whose operation and key `is_cut` picks."""

    def cut(operation, arguments):
        if is_cut(operation, arguments.get("Key", "")):
            raise ConnectionResetError("cut")

    return before_each_request(cut)
