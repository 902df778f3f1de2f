"""A file is whole or as it was, whatever stops its writer."""

import os
import signal
import subprocess
import sys

import pytest

from armlite import files
from armlite.cli import output

WRITERS = {
    "engine": """
from armlite.engine import container
container._write_all = lambda file, parts: stop(file)
armlite.load(chain(NEG), backends=["reference"]).save(path)
""",
    "report": """
from armlite.cli import output
with output.writing(path) as file:
    stop(file)
""",
    "tuning": """
from armlite_backends.opencl.tuning import files
os.fsync = lambda descriptor: os.kill(os.getpid(), number)
files.merge([], path)
""",
}
START = """
import os, pathlib, sys, armlite
from support.networks import *
path, number = pathlib.Path(sys.argv[1]), int(sys.argv[2])
def stop(file):
    file.write(b"half"), file.flush(), os.kill(os.getpid(), number)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
@pytest.mark.parametrize(
    ("writer", "name"), [("engine", "SIGTERM"), ("report", "SIGKILL"), ("tuning", "SIGUSR1")]
)
def test_killed_writer_leaves_the_old_file_and_no_other(tmp_path, writer, name):
    (path := tmp_path / "file").touch()
    number = getattr(signal, name).value
    result = subprocess.run(
        [sys.executable, "-c", START + WRITERS[writer], path, str(number)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert result.returncode == -number
    assert (os.listdir(tmp_path), path.read_bytes()) == (["file"], b"")


@pytest.mark.parametrize("lacking", [None, "unnamed files", "hard links"])
def test_file_is_replaced_with_its_permissions_on_any_file_system(tmp_path, monkeypatch, lacking):
    def refuse(*arguments, **keywords):
        raise PermissionError

    if lacking == "unnamed files":
        monkeypatch.setattr(files, "_open_unnamed", lambda folder: None)
    elif lacking == "hard links":
        monkeypatch.setattr(os, "link", refuse)
    (path := tmp_path / "file").touch(0o600)
    with files.replacing(path, durable=True) as file:
        file.write(b"new")
    with pytest.raises(PermissionError), files.replacing(path, durable=False) as file:
        refuse(file.write(b"half"))
    assert (os.listdir(tmp_path), path.read_bytes()) == (["file"], b"new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_report_goes_through_a_link_and_into_a_pipe(tmp_path):
    (tmp_path / "link").symlink_to("file")
    output.write_text(tmp_path / "link", "text")
    assert (tmp_path / "file").read_text() == "text"
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        output.write_text(tmp_path / "pipe", "text")
        assert pipe.read() == "text"
