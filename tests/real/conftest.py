import json
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def generate_media(shared, tmp_path_factory):
    """A function that runs a script of `shared/tools` on one clip, and returns its directory."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")

    def run_script(script_name):
        directory = tmp_path_factory.mktemp("media")
        clip = shared / "data/faces/unlabelled_1.mpg"
        subprocess.run(["bash", shared / "tools" / script_name, clip, directory], check=True)
        return directory

    return run_script


@pytest.fixture(scope="session")
def ffprobe():
    """A function that returns the given `-show_entries` sections of a file."""

    def probe(path, sections, **json_options):
        command = ["ffprobe", "-v", "quiet", "-of", "json", "-show_entries", ":".join(sections)]
        process = subprocess.run([*command, f"file:{path}"], check=True, stdout=subprocess.PIPE)
        return json.loads(process.stdout, **json_options)

    return probe
