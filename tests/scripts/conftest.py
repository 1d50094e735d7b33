from pathlib import Path

import pytest

from hpckit.model.documents import parse_yaml


@pytest.fixture
def imported(cli):
    def run(text):
        Path("old.sh").write_text(f"#!/bin/bash\n{text}\n")
        result = cli("import", "old.sh")
        assert result.exit_code == 0, result.stderr
        assert ("CHECK" in result.stdout) == ("CHECK" in result.stderr)
        Path("job.yaml").write_text(result.stdout)
        return parse_yaml(result.stdout, "job.yaml")[0], result.stdout

    return run
