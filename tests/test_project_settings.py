import pytest

from harness import project_settings
from harness.errors import UsageError


@pytest.fixture
def configure(project, monkeypatch):
    (project.folder / "sub").mkdir()
    monkeypatch.chdir(project.folder / "sub")
    return lambda text: project.write("pyproject.toml", f"[tool.lossbench]\n{text}")


def test_the_command_line_wins_and_paths_start_at_the_file(configure):
    configure('implementations = "a.py:F"\nshapes = ["8x3"]\nthreshold = 0.1\nallow = ["epsilon"]')
    own = {"threshold": None}
    options = project_settings.with_project_settings({"classes": [5]}, own)
    assert options == {"implementations": ["../a.py:F"], "classes": [5], "allow": ["epsilon"]}
    assert own == {"threshold": "0.1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("treshold = 5", "did you mean 'threshold'"),
        ("classes = 'ten'", "must hold int"),
        ("[", "cannot read"),
    ],
)
def test_mistakes_are_named(configure, text, message):
    configure(text)
    with pytest.raises(UsageError, match=message):
        project_settings.read()
