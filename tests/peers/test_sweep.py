"""kiln sweep, --val-fraction and --data-on-device, as a user runs them."""

import json
import shutil
import signal
import statistics
import subprocess

import pytest
from data_support import KILN
from run_support import class_folders, rows_of, train_command
from safetensors.numpy import load_file

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "2"]
GRID = ["--vary", "opt=adamw,gd", "--vary", "lr=0.02,1e30", "--seeds", 2, "--epochs", 2, "--no-monitor"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("sweep") / "data", "abc", 16, 6)


def sweep_command(data, output, *flags):
    command = train_command(data, output, "--device", "cpu", *flags)
    return [command[0], "sweep", *command[2:]]


def run(command, status=0):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr


def scores_of(output):
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in rows_of(output / "sweep.csv")]


@pytest.fixture(scope="module")
def swept(data):
    output = data.parent / "whole"
    assert "The best is opt=" in run(sweep_command(data, output, *GRID, "--val-fraction", 0.25))
    return output


def test_a_row_is_what_training_alone_gives(data, swept, tmp_path):
    rows = rows_of(swept / "sweep.csv")
    assert [(row["opt"], float(row["lr"]), row["seed"], row["status"]) for row in rows] == [
        (opt, lr, seed, status)
        for opt in ["adamw", "gd"]
        for lr, status in [(0.02, "finished"), (1e30, "diverged")]
        for seed in ["42", "43"]
    ]
    flags = ["--opt", "gd", "--seed", 43, "--epochs", 2, "--val-fraction", 0.25, "--device", "cpu"]
    assert "36 training and 12 validation images, 18 for" in run(train_command(data, tmp_path / "a", *flags))
    log, row = rows_of(tmp_path / "a/log.csv"), rows[5]
    assert (row["train_loss"], row["val_loss"]) == (log[-1]["train_loss"], log[-1]["val_loss"])
    assert float(row["best_val_top1"]) == max(float(epoch["val_top1"]) for epoch in log)
    best = ["--checkpoint", tmp_path / "a/best.safetensors", "--data", data, "--device", "cpu", "--json"]
    test = json.loads(subprocess.check_output([KILN, "eval", *best, "--cache-dir", tmp_path]))
    assert (float(row["test_top1"]), float(row["test_loss"])) == pytest.approx((test["top1"], test["loss"]))


def test_the_report_has_each_mean_and_deviation_with_the_best_first(swept):
    page, places = (swept / "report.html").read_text(), {}
    for opt in "adamw", "gd":
        rows = [row for row in rows_of(swept / "sweep.csv") if (row["opt"], row["lr"]) == (opt, "0.02")]
        cells = ""
        for column in "best_val_top1", "val_top1", "test_top1":
            scores = [float(row[column]) for row in rows]
            cells += f"<td><bdi>{statistics.mean(scores):.4g} ± {statistics.stdev(scores):.2g}</bdi></td>"
        places[page.index(cells)] = statistics.mean(float(row["best_val_top1"]) for row in rows)
    assert [places[place] for place in sorted(places)] == sorted(places.values(), reverse=True)
    assert max(places) < page.index("0 of 2")
    for title in "best val_top1 by rate", "val_top1 by step", "val_top1 by seconds of training":
        assert f"<h3>{title}</h3><svg" in page


def test_a_sweep_that_is_stopped_resumes_to_the_same_scores(data, swept, tmp_path):
    command = sweep_command(data, tmp_path / "out", *GRID, "--val-fraction", 0.25)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("epoch 1/2 done") for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 0
    assert "unfinished" in [row["status"] for row in rows_of(tmp_path / "out/sweep.csv")]
    run(command)
    assert scores_of(tmp_path / "out") == scores_of(swept)
    assert "Run " not in run(command)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")
def test_ranks_divide_the_runs(data, swept, tmp_path):
    said = run([*MPIRUN, *sweep_command(data, tmp_path / "out", *GRID, "--val-fraction", 0.25)])
    assert (said.count(" on rank 0"), said.count(" on rank 1")) == (4, 4)
    assert scores_of(tmp_path / "out") == scores_of(swept)


def test_a_sweep_can_be_widened_but_not_changed(data, swept, tmp_path):
    output = shutil.copytree(swept, tmp_path / "out")
    command = sweep_command(data, output, *GRID, "--val-fraction", 0.25)
    assert "--epochs 2" in run([*command, "--epochs", "3"], status=1)
    wider = [word.replace("lr=0.02,1e30", "lr=0.02,0.01") for word in command]
    said = run([*wider, "--data", f"{data}/"])
    assert said.count("Run ") == 4 and "4 run(s) had finished" in said and "another build" not in said
    assert "leave out 4 finished run(s)" in run(command)
    rebuilt = shutil.copy(KILN, tmp_path)
    with open(rebuilt, "ab") as program:
        program.write(b"changed")
    assert "4 of those were trained by another build" in run([rebuilt, *command[1:]])


def test_a_change_that_reaches_a_run_through_a_varied_flag_is_refused(data, tmp_path):
    (tmp_path / "a.toml").write_text("bn-momentum = 0.1")
    varied = ["--vary", f"config={tmp_path}/a.toml", "--vary", "opt-kwargs=beta2=0.9", "--opt", "adam"]
    command = sweep_command(data, tmp_path / "out", *varied, "--epochs", 1)
    assert "failed" in run([*command, "--data", tmp_path / "mistyped"], status=1)
    run(command)
    assert "--opt-kwargs" in run([*command, "--opt-kwargs", "beta1=0.5"], status=1)
    (tmp_path / "a.toml").write_text("bn-momentum = 0.2")
    assert "--bn-momentum 0.1" in run([*command, "--seeds", "2"], status=1)


def test_runs_that_were_scored_on_other_images_are_pointed_out(data, tmp_path):
    said = run(sweep_command(data, tmp_path / "out", "--vary", "val-fraction=0,0.25", "--epochs", 1))
    assert "not scored alike" in said and "not scored alike" in (tmp_path / "out/report.html").read_text()


def test_a_sweep_in_which_every_run_diverges_says_so(data, tmp_path):
    assert "No run finished, and 1 diverged" in run(sweep_command(data, tmp_path, "--vary", "lr=1e30"))


def test_a_test_split_that_chooses_nothing_draws_no_note(data, tmp_path):
    shutil.copytree(data / "train", tmp_path / "data/train")
    command = train_command(tmp_path / "data", tmp_path / "a", "--epochs", 1, "--val-fraction", 0.25)
    assert "Note:" not in run(command)
    shutil.copytree(data / "val", tmp_path / "data/test")
    assert "Note:" not in run([*command, "--output", tmp_path / "b"])


def test_a_rule_with_scalars_resumes_only_with_the_same_groups(data, tmp_path):
    group = ["--param-group", "^bn1:eps=1e-7"]
    run(train_command(data, tmp_path, "--opt", "prodigy", "--epochs", 1))
    again = train_command(data, tmp_path, "--epochs", 2)
    assert "cannot be resumed with other groups" in run([*again, *group], status=1)
    run([*again, "--opt-eps", "1e-7", "--param-group", "^bn1:lr-factor=0.5"])


def test_a_failed_run_is_a_row_and_values_stay_text(data, tmp_path):
    varied = "param-group==<b>:lr-factor=2;fc:lr-factor=2,weight-decay=0"
    said = run(sweep_command(data, tmp_path / "out", "--vary", varied, "--epochs", 1), status=1)
    assert "matches no tensor" in said and "1 run(s) failed" in said
    rows = rows_of(tmp_path / "out/sweep.csv")
    assert [(row["param-group"], row["status"]) for row in rows] == [
        ("'=<b>:lr-factor=2", "failed"),
        ("fc:lr-factor=2,weight-decay=0", "finished"),
    ]
    assert "<b>" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vary", "lr"], "FLAG=A,B"),
        (["--vary", "opts=gd"], "--opts"),
        (["--vary", "opt=gd,adm"], "'adm'"),
        (["--vary", "lr=1,1"], "twice"),
        (["--vary", "opt-kwargs=momentum=0.5,momentm=0.9"], "momentm"),
        (["--decay-milestones", 1, "--vary", "decay-milestones=2,3"], "leave --decay-milestones out"),
        (["--vary", "seed=1,2"], "--seeds"),
        (["--vary", "lr=" + ",".join(map(str, range(11))), "--seeds", 1000], "10000 runs"),
    ],
)
def test_mistakes_are_refused_before_any_run(flags, message, data, tmp_path):
    assert message in run(sweep_command(data, tmp_path / "out", *flags), status=2)
    assert not (tmp_path / "out").exists()


def test_a_sweep_leaves_a_runs_folder_alone(data, swept):
    one_run = swept / rows_of(swept / "sweep.csv")[0]["folder"]
    assert "not a sweep's" in run(sweep_command(data, one_run), status=1)


def test_the_held_out_share_is_of_each_class_and_follows_its_own_seed(tmp_path):
    data = class_folders(tmp_path / "data", "a", 40, 1)
    class_folders(data, "b", 4, 1)

    def held_out(name, *flags):
        # With no training, a class's share of the validation set shows in the score.
        flags = ["--val-fraction", 0.25, "--epochs", 1, "--lr", 0, "--bn-momentum", 0, *flags]
        assert "33 training and 11 validation" in run(train_command(data, tmp_path / name, *flags))
        return rows_of(tmp_path / name / "log.csv")[0]

    first = held_out("first")
    assert round(float(first["val_top1"]) * 11 / 100) in (1, 10)
    assert held_out("again")["val_loss"] == first["val_loss"]
    assert held_out("other", "--split-seed", 1)["val_loss"] != first["val_loss"]
    assert "--val-fraction" in run(train_command(data, tmp_path / "first", "--val-fraction", 0.5), status=1)


@pytest.mark.parametrize(
    "flags",
    [
        "--crop pad --pad-fill reflect --hflip-alternate --mixup 1",
        "--crop pad --pad-fill mean",
        "--crop none",
    ],
)
def test_the_device_augments_as_the_host_does(flags, data, tmp_path):
    def weights(where):
        words = [*flags.split(), "--epochs", 2, "--data-on-device", where, "--device", "cpu"]
        said = run(train_command(data, tmp_path / where, *words))
        assert ("stay on the device" in said) == (where == "always")
        return {k: v.tobytes() for k, v in load_file(tmp_path / where / "last.safetensors").items()}

    assert weights("always") == weights("never")
