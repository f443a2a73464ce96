import ipaddress
import re
import shutil
import signal
import socket
import subprocess
import sys

import pandas as pd
import pytest

import raysys
from benchmarks.services import wait_until
from raysys.cli import main
from tests.processes import ROOT, marked, own_environment


@pytest.fixture
def run(capsys):
    def command(*arguments):
        before = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        signal.signal(signal.SIGTERM, before)
        return exit.value.code or 0, capsys.readouterr()

    return command


@pytest.fixture
def tables(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop[0].to_csv("log.csv", index=False)
    shop[1].to_csv("items.csv", index=False)
    return ["--interactions", "log.csv", "--items", "items.csv"]


def test_help_imports_nothing_slow():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "raysys", "--help"], capture_output=True, text=True
    )
    assert "audience" in result.stdout
    assert not re.findall(r"\| +(torch|ray|pandas|numpy|transformers)$", result.stderr, re.MULTILINE)


def test_commands_write_what_python_returns(run, model, shop, tables):
    shop[0][:40].to_csv("users.csv", index=False)
    for command, options, expected in [
        ("audience", ["--items", "items.csv", "--k", 3], model.audience(shop[1], 3)),
        ("recommend", ["--users", "users.csv", "--among", "items.csv"], model.recommend(shop[0][:40])),
        ("embed", ["--items", "items.csv"], model.embed(shop[1])),
    ]:
        assert run(command, "--model", model.folder, *options, "--out", "out.parquet")[0] == 0
        pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)
    status, output = run("evaluate", "--model", model.folder, *tables[:2], "--out", "report")
    assert status == 0
    assert f"{model.evaluate(shop[0])['tasks']['cold']['systems']['model']['recall']['mean']:.4f}" in output.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "train.epoch=3"], "train.epoch: unknown setting"),
        (["--set", "train.zero_stage=4"], "train.zero_stage"),
        (["--set", "workers"], "key=value"),
        (["--config", "slow"], "neither a YAML file nor a preset"),
        (["--set", "encoder.model=./no/such/folder"], "cannot load the model"),
        (["--interactions", "items.csv"], "items.csv: no user_id column"),
        (["--interactions", "nowhere.csv"], "nowhere.csv: no such file"),
        (["--text-columns", "name"], "no 'name' column"),
        (["--user-embeddings", "log.csv"], "go together"),
        (["--wrokers", "2"], "No such option"),
    ],
)
def test_bad_training_input_is_one_line_and_starts_nothing(run, tables, tmp_path, monkeypatch, arguments, message):
    monkeypatch.delattr("raysys.training.job.ray_session")
    status, output = run("train", *tables, "--out", "model", *arguments)
    assert status != 0
    assert message in output.err
    assert output.err.count("\n") == 1
    assert not list(tmp_path.glob("model*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--k", "0"], "k must be at least 1"),
        (["--model", "."], "not a model folder"),
        (["--out", "a.xlsx"], ".parquet"),
        (["--set", "read.separator=;"], "no item_id column"),
        (["--set", "train.epochs=1"], "only read.* settings"),
    ],
)
def test_bad_batch_input_is_one_line(run, model, tables, arguments, message):
    status, output = run("audience", "--model", model.folder, "--items", "items.csv", "--out", "a.csv", *arguments)
    assert (status, output.err.count("\n")) == (1, 1)
    assert message in output.err


def test_an_interrupted_run_leaves_the_old_model_and_no_process_and_then_resumes(model, shop, small, tables, tmp_path):
    out = shutil.copytree(model.folder, tmp_path / "model")
    values = small | {"train.epochs": 12, "train.patience": 12, "ranking.steps": 1}
    command = ["raysys", "train", *tables, "--out", "model", *(f"--set={key}={value}" for key, value in values.items())]
    with own_environment() as variables:
        process = subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True)
        wait_until((tmp_path / "model.partial" / "validated" / "epochs.json").exists)
        assert len(marked(variables)) > 3
        with pytest.raises(raysys.InputError, match="another run is training"):
            raysys.train(*shop, out, settings=values)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
        assert (process.returncode, "Traceback" in errors) == (130, False), errors
        assert not marked(variables)
    assert raysys.load(out).name == model.name

    history = (tmp_path / "model.partial" / "validated" / "epochs.json").read_text()
    with pytest.raises(raysys.InputError, match="differs in seed"):
        raysys.train(*shop, out, settings=values | {"seed": 1}, resume=True, quiet=True)
    resumed = raysys.train(*shop, out, settings=values | {"train.workers": 2}, resume=True, quiet=True)
    epochs = resumed.manifest.outcome.epochs
    assert (len(epochs), len(resumed.manifest.outcome.workers)) == (12, 2)
    assert epochs[0].model_dump_json() in history


def can_trace_in_a_namespace():
    tools = all(map(shutil.which, ("unshare", "strace", "ip")))
    return (
        tools and subprocess.run(["unshare", "--net", "--mount", "strace", "true"], capture_output=True).returncode == 0
    )


@pytest.mark.ray
@pytest.mark.skipif(not can_trace_in_a_namespace(), reason="needs strace, iproute2 and root")
def test_the_demo_answers_and_tries_to_reach_nothing_but_loopback(tiny, tmp_path):
    isolated = ["unshare", "--net", "--mount", sys.executable, ROOT / "tests" / "cluster" / "isolated.py", tmp_path]
    with own_environment(HF_HUB_OFFLINE="0") as variables:
        command = [*isolated, "raysys", "demo", "--encoder", tiny["bert"]]
        result = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert not marked(variables)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("-fan-") == 10
    assert "generated" in result.stderr
    assert not re.search("INFO|WARNING|raylet|pid=", result.stdout + result.stderr)
    reached = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()))
    assert reached
    assert [it for it in reached if not ipaddress.ip_address(it.removeprefix("::ffff:")).is_loopback] == []
    # Ray and torch ask for this machine's own name, and for the name of its loopback address.
    own = re.compile(rf"{re.escape(socket.gethostname())}|1\.0\.0\.127\.in-addr\.arpa|1(\.0){{31}}\.ip6\.arpa")
    assert [name for name in (tmp_path / "names").read_text().split() if not own.fullmatch(name)] == []
