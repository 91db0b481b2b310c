"""Programs that follow the manual of release 0.3.0 still work."""

import io
import shutil
import subprocess
import tarfile
from pathlib import PurePosixPath

import pytest
from support.manual import assert_page_runs, make_page_params
from support.paths import ROOT

RELEASE_COMMIT = "68f9a95"


def read_released_pages():
    """Return each page's text by file name, or an empty dict if git or the commit is absent."""
    if not shutil.which("git"):
        return {}
    process = subprocess.run(
        ["git", "archive", RELEASE_COMMIT, "README.md", "docs"], cwd=ROOT, capture_output=True
    )
    if process.returncode != 0:
        return {}
    with tarfile.open(fileobj=io.BytesIO(process.stdout)) as archive:
        return {
            PurePosixPath(member.name).name: archive.extractfile(member).read().decode()
            for member in archive
            if member.isfile()
        }


RELEASED_PAGES = read_released_pages()


@pytest.mark.slow
@pytest.mark.skipif(not RELEASED_PAGES, reason=f"commit {RELEASE_COMMIT} is not in this checkout")
@pytest.mark.parametrize(("name", "text"), make_page_params(RELEASED_PAGES))
def test_released_manual_page_runs_on_current_code(name, text, tmp_path, request):
    assert_page_runs(name, text, tmp_path, request)
