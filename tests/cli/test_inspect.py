"""`inspect`, run as a user does, with no backend."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.support import scenes
from tests.support.commands import COMMAND, run
from tests.support.documents import report
from tests.support.media import part, user


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("inspect") / "stock.mp4"
    path.write_bytes(scenes.screen(scenes.LIGHT, (41, 47, 43))[0])
    return path


def test_it_prints_frames_and_tokens_and_draws_what_was_dropped(clip, tmp_path):
    done = run(COMMAND, "inspect", clip, "--sheet", tmp_path / "sheet.png")
    assert "1,123 tokens  8 of 30 frames scanned" in done.stdout
    assert "Frames at 0, 0.5, 5, 5.5, 10, 10.5, 14, 14.5 s" in done.stdout
    with Image.open(tmp_path / "sheet.png") as sheet:
        shades = np.asarray(sheet.convert("L"))
    kept, dimmed = (shades > 235).sum(), ((shades > 90) & (shades < 110)).sum()
    assert kept / dimmed == pytest.approx(8 / 22, rel=0.2)


def test_its_json_is_the_gateways_plan(clip, gateway):
    done = run(COMMAND, "inspect", clip, "--json", "--no-prune", "--start=4", "--fps=1")
    options = {"video": {"prune": False, "start_s": 4, "fps": 1}}
    plan = gateway.plan(user(part("video", clip.read_bytes())), model="omni", gateway=options).json
    assert json.loads(done.stdout)["media"] == plan["media"]


def test_it_fits_to_a_profile_or_a_config(tmp_path):
    (tmp_path / "orders.pdf").write_bytes(report(4))
    (tmp_path / "media.yaml").write_text("media: {document: {dpi: 72}}")
    flags = "--profile=dgx-spark", "--config=media.yaml", "--pages=2-4"
    done = run(COMMAND, "inspect", "orders.pdf", *flags, cwd=tmp_path)
    assert "page 2, 595x842" in done.stdout
    assert "the images of pages 3-4, so the model will read each" in done.stdout


def test_a_bad_file_is_named_with_its_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    done = run(COMMAND, "inspect", "empty.mp4", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr == "error: empty.mp4: The file is empty.\n"
