import io

import pytest
from django.core.management import CommandError

import queuety
from queuety.testing import assert_dispatched
from tests.testapp.jobs import echo

CLEAN = '{\n  "value": "Rīga"\n}\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_json_as_people_save_it(cli, tmp_path, monkeypatch, encoding):
    content = CLEAN.replace("\n", "\r\n").encode(encoding)
    (tmp_path / "my file.json").write_bytes(content)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    for argument in (f"@{tmp_path}/my file.json", "-", f"\ufeff{CLEAN}"):
        cli("dispatch", echo.name, argument)
    assert_dispatched(echo, times=3, value="Rīga")


@pytest.mark.once
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\r\n "value": 1\r\n "more": 2}', "in.json is not JSON: .* line 3, column 2, near '\"more\": 2}'"),
        ('{"value": “a”}'.encode(), "line 1, column 11, near '“a”}'"),
        ('{\n"value": "é"}'.encode("cp1252"), "not UTF-8 at line 2"),
        (b'{"value": 1, "value": 2}', "'value' twice"),
        (b'{"value": [NaN]}', r"value.*\[0\]"),
        (b"[1]", "must be a JSON object"),
        (b"", "in.json is empty"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * 900_000, "QUEUETY_MAX_PAYLOAD_BYTES"),
        (b'{"valeu": 1}', "unexpected keyword argument 'valeu'"),
    ],
    ids=range(10),
)
def test_a_mistake_in_a_file_is_named_with_its_place(cli, tmp_path, settings, content, message):
    settings.QUEUETY_MAX_PAYLOAD_BYTES = 100_000
    (tmp_path / "in.json").write_bytes(content)
    with pytest.raises(CommandError, match=message):
        cli("dispatch", echo.name, f"@{tmp_path}/in.json")
    assert queuety.stats()["pending"] == 0


@pytest.mark.once
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["dispatch", echo.name, "{value:1}"], "column 2.*single quotes around it all"),
        (["dispatch", echo.name, "@nowhere.json"], "nowhere.json cannot be read"),
        (["dispatch", echo.name, "--priority", "101"], "priority"),
        (["inspect", "1e3"], "ID: '1e3' is not a whole number"),
        (["inspect", "9" * 19], "There is no job"),
        (["list", "--status", "burried"], "Did you mean 'buried'"),
        (["list", "--limit", "0"], "--limit: 0 is not from 1"),
        (["list", "--batch", "1", "--workflow", "1"], "only one of"),
        (["retry"], "either ids, or --buried"),
        (["retry", "--buried", "--queue", ""], "must not be empty"),
        (["budget", "5"], "one of --queue and --group"),
        (["budget", "--queue", "a", "1,000"], "not a whole number"),
        (["budget", "--queue", "a", "0"], "positive integer"),
        (["purge", "--older-than", "30"], "not a number with a unit"),
        (["purge", "--older-than", "1M"], "not a number with a unit"),
        (["purge", "--status", "pending"], "is none of"),
        (["purge", "--kind", "jobs", "--status", "failed"], "jobs are never failed"),
        (["status", "--interval", "0"], "above 0"),
        (["metrics", "--prometheus", "--json"], "neither"),
        (["schedule", "run", "nothing"], "no schedule named"),
        (["workflow", "status", "1"], "There is no workflow"),
    ],
    ids=lambda each: " ".join(each) if isinstance(each, list) else "",
)
def test_a_wrong_argument_is_refused_and_nothing_is_printed(cli, words, message):
    with pytest.raises(CommandError, match=message):
        cli(*words)
    assert cli.out.getvalue() == ""
