import pytest


@pytest.fixture
def snapshot(tmp_path):
    """Every file and folder of the test, with its content."""
    return lambda: {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
