import json
import os
import shutil
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import settings

ROOT = Path(__file__).parents[1]

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
needs_paddle = pytest.mark.skipif(not find_spec("paddle"), reason="Paddle is not installed")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def python(*arguments, folder=ROOT, timeout=600, **variables):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=timeout
    )


def run_script(text, **options):
    """Runs it in a new interpreter, and returns what it printed."""
    finished = python("-c", textwrap.dedent(text), **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


class Project:
    """A user's folder, in which commands are run."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def run(self, *arguments, status=0, **variables):
        """The output, with lines joined again."""
        finished = python("-m", "harness", *arguments, folder=self.folder, **variables)
        self.output = finished.stdout + finished.stderr
        assert finished.returncode == status, self.output
        assert "Traceback" not in self.output
        return " ".join(self.output.split())

    def result(self, *arguments, **options):
        self.text = self.run(*arguments, "--json", "result.json", **options)
        return json.loads((self.folder / "result.json").read_text(), parse_constant=pytest.fail)

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=", *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    def commit(self, subject):
        if not (self.folder / ".git").exists():
            self.git("init", "--quiet")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def loss_file(before="", inside="pass", result="loss"):
    """A right focal loss, with hooks for making it misbehave."""
    return f"""
import os, sys, time
import torch
{before}

def focal_loss(logits, target, gamma=2.0):
    {inside}
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    surprise = torch.nn.functional.cross_entropy(wide, target, reduction="none")
    loss = ((1 - torch.exp(-surprise)).clamp_min(1e-30) ** gamma * surprise).mean()
    return {result}
"""


@pytest.fixture
def open_page():
    """Opens a file in Chromium. Any console error or outside request fails the test."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    trouble = []
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)

        def open_(path, width=1280):
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.on("console", lambda message: message.type == "error" and trouble.append(message))
            page.on("pageerror", trouble.append)
            page.on("dialog", trouble.append)
            page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r))
            page.goto(Path(path).as_uri())
            return page

        yield open_
        browser.close()
    assert not trouble
