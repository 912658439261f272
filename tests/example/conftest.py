import pytest


@pytest.fixture
def folder(tmp_path):
    """Twelve notes, of which one is about the otter's diet."""
    root = tmp_path / "notes"
    root.mkdir()
    for number in range(12):
        (root / f"note-{number}.txt").write_text(f"Day {number}.\n\nAn otter swam past post {number}.\n")
    (root / "note-7.txt").write_text("Weather.\n" * 30 + "\nOtters eat crayfish.\n")
    return root
