"""A release's stored files, copied so that they can be opened here."""

import shutil
from pathlib import Path

from tests.released.questions import ENCODER

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/answers.json"))


def copy_release(release, folder):
    shutil.copytree(release, folder)
    manifest = folder / "model" / "manifest.json"
    manifest.write_text(manifest.read_text().replace(ENCODER, str(folder / "encoder")))
    return folder
