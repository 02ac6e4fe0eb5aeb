"""A real S3 server on loopback."""

import socket
import subprocess
import sys
import uuid
from contextlib import suppress

import pytest

from ray_rl.storage.paths import path_to_read
from tests.helpers import eventually

KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(scope="module")
def endpoint():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()

    def listening():
        with suppress(OSError), socket.create_connection(address, 1):
            return True

    command = [sys.executable, "-m", "moto.server", "-H", address[0], "-p", str(address[1])]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server, pytest.MonkeyPatch.context() as patch:
        try:
            for name, value in KEYS.items():
                patch.setenv(name, value)
            eventually(listening)
            yield f"endpoint_override={address[0]}:{address[1]}&scheme=http&region=us-east-1"
        finally:
            server.kill()


@pytest.fixture
def s3(endpoint):
    """The URI of a path in a new bucket."""
    bucket = uuid.uuid4().hex
    path_to_read(f"s3://{bucket}?{endpoint}&allow_bucket_creation=true").fs.create_dir(bucket)
    return lambda path: f"s3://{bucket}/{path}?{endpoint}"
