import pytest
from job_cell import Cell


@pytest.fixture
def cell(tmp_path):
    return Cell(tmp_path)
