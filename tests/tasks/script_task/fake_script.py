"""A script whose behaviour is set by its config. It logs each start, so that tests can count them."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

import orchestrator

mode, config_file, output_directory, seed, epochs = sys.argv[1:6]
config, output_directory = yaml.safe_load(Path(config_file).read_text()), Path(output_directory)
log_entry = {
    "event": mode,
    "trial": output_directory.parent.name,
    "pid": os.getpid(),
    "environment": dict(os.environ),
}
if config.get("child"):
    log_entry["child"] = subprocess.Popen(
        ["sleep", "600"], start_new_session=config["child"] == "new session"
    ).pid
if config.get("ignores_sigterm"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if mode == "test" and config.get("child"):
    training_pids = map(int, (output_directory / "pids").read_text().split())
    log_entry["survivors"] = [
        pid for pid in training_pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"
    ]
elif config.get("child"):
    (output_directory / "pids").write_text(f"{os.getpid()} {log_entry['child']}")
with Path(os.environ["TOY_LOG"]).open("a") as file:
    file.write(
        json.dumps(log_entry | {"selected": (output_directory.parents[3] / "selection.json").exists()}) + "\n"
    )

if mode == "test":
    orchestrator.log(test_loss=float((output_directory / "best").read_text()) + 100, seed=int(seed))
    sys.exit()

checkpoint_file = output_directory / "epoch"
curve = config.get("curve") or [(config["x"] - 1) ** 2 + 1 / step for step in range(1, int(epochs) + 1)]
for epoch, loss in enumerate(curve, start=1):
    if checkpoint_file.exists() and epoch <= int(checkpoint_file.read_text()):
        continue
    if epoch == config.get("hang_at") and not Path("unblock").exists():
        print("waiting")
        time.sleep(600)
    if epoch == config.get("fail_at"):
        print(f"test_loss {loss + 100}")
        raise ValueError("injected failure")
    if loss == min(curve[:epoch]):
        (output_directory / "best").write_text(str(loss))
    orchestrator.log(train_loss=2 * loss)
    orchestrator.log(loss=loss)
    if config.get("test_schedule") == "each epoch":
        orchestrator.log(test_loss=loss + 100)
    if os.environ.get("INTERRUPT_AT") == f"{seed}:{epoch + 1}":
        os.kill(int(os.environ["INTERRUPT_PID"]), signal.SIGINT)
        time.sleep(600)
    (output_directory / f"after-{epoch}").touch()
    checkpoint_file.write_text(str(epoch - config.get("checkpoint_lag", 0)))
if config.get("test_schedule") == "at the end":
    orchestrator.log(test_loss=777)
sys.exit(config.get("status", 0))
