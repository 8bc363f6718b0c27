import subprocess

import pytest

from server.harness import Server, fill_repository


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    return fill_repository(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def server(repository):
    settings = ["--keep-versions=2", "--queue-capacity=64", "--concurrency=1", "--allow-model-control"]
    with Server("--model-repository", repository, "--http-threads=2", *settings) as running:
        yield running


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The files of a certificate for 127.0.0.1, and of its key."""
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"
