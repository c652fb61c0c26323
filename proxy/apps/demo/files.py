"""The demo's configuration and its policy, which ships compiled so that the demo needs no `opa`."""

import shutil
from pathlib import Path

CONFIGURATION = Path(__file__).parent / "sidegate.yaml"
RULES = Path(__file__).parent / "rules"
BUNDLE = Path(__file__).parent / "bundle.tar.gz"


def write(folder: Path, mocks_url: str) -> Path:
    """Writes the configuration and its bundle into the folder, and returns the configuration's path."""
    shutil.copyfile(BUNDLE, folder / BUNDLE.name)
    text = CONFIGURATION.read_text(encoding="utf-8").replace("${STAND_INS}", mocks_url)
    (folder / CONFIGURATION.name).write_text(text, encoding="utf-8")
    return folder / CONFIGURATION.name
