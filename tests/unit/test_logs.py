import json
import re
from datetime import datetime

from support import fedbeam

AGENT = "agent", "--server", "127.0.0.1:1", "--data"


def test_a_service_logs_time_and_level_and_a_command_for_people_does_not():
    of_service = fedbeam(*AGENT, "no\n2030-01-01 INFO file.npz", status=2).stderr
    of_command = fedbeam("data", "inspect", "nothing.npz", status=2).stderr

    first, *further = of_service.splitlines()
    assert re.match(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z ERROR ", first)
    assert all(line.startswith("    ") for line in further)
    assert of_command.startswith("Error: ")


def test_every_line_of_a_json_log_is_a_record_and_the_level_filters_them(small_cell, tmp_path):
    def records(*flags):
        run = "train", "--no-report", "--in-process", "--data", small_cell, "--rounds", 2
        done = fedbeam(*run, "--log-format", "json", *flags, cwd=tmp_path)
        return [json.loads(line) for line in done.stderr.splitlines()]

    logged = records()

    assert all(datetime.fromisoformat(record["time"]).tzinfo for record in logged)
    assert ("INFO", "Round 2/2") in [(each["level"], each["message"][:9]) for each in logged]
    assert records("--log-level", "error") == []
