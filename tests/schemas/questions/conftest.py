import json

import pytest

from framesift.schemas.questions import read_questions


@pytest.fixture
def read(tmp_path):
    """Writes text, bytes or a list of records to a file, and reads its questions."""

    def read(content, name="questions.csv", format=None):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_questions(tmp_path / name, format)

    return read
