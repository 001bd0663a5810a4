"""The dashboard in a real terminal, and how the program ends."""

import json
import os
import re
import shlex
import signal
import subprocess

import psutil
import pytest

from flametune.engine.settings.presets import load_preset
from support import FLAMETUNE, gone, sets, wait_for

QUICK = sets(device="emulated", documents=6, document_tokens=2048, output_tokens=8)


class Terminal:
    def __init__(self, folder, size, *arguments):
        self._tmux = ["tmux", "-u", "-S", str(folder / "tmux")]
        command = f"{shlex.join([FLAMETUNE, *arguments])}; echo status $?; sleep 300"
        self.tmux("new", "-d", "-x", size[0], "-y", size[1], "-c", folder, command)
        self.shell = psutil.Process(int(self.tmux("display", "-p", "#{pane_pid}")))

    def tmux(self, *words):
        environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        return subprocess.run([*self._tmux, *map(str, words)], env=environment, capture_output=True, text=True).stdout

    def see(self, pattern):
        try:
            return wait_for(lambda: re.search(pattern, self.tmux("capture-pane", "-p")))
        except AssertionError:
            pytest.fail(f"{pattern!r} never showed:\n{self.tmux('capture-pane', '-p')}")

    def press(self, *keys):
        self.tmux("send-keys", *keys)


@pytest.fixture
def terminal(tmp_path):
    opened = []
    yield lambda size, *arguments: opened.append(Terminal(tmp_path, size, *arguments)) or opened[-1]
    for one in opened:
        one.tmux("kill-server")


def test_a_session_from_the_first_burst_to_quitting(terminal, tmp_path):
    (tmp_path / "reuse-tuned.toml").write_text("# mine")
    screen = terminal((80, 24), *QUICK, "--record", "session.jsonl")
    screen.see(r"shard|0 \w+.* …")
    screen.see(r"(?s)EMULATED  2 × B200.*req/s +baseline.*ceiling 74\.4%.*Input size.*GC pause.*159 GiB")
    processes = screen.shell.children(recursive=True)
    screen.press("1")
    screen.see(r"affinity off +\S+ +(mixed|-)")
    screen.see(r"▼ -24\.8 pt")
    screen.press("-l", "\x1b[<0;8;7M\x1b[<0;8;7m")
    screen.see(r"5▸Heap freeze +off")
    screen.press("Down", "Down", "Down", "Down", "Left")
    screen.see(r"Token budget +8192")

    screen.press("w")
    screen.see("Save the settings")
    screen.press("Enter")
    screen.see("exists. Press enter again")
    assert (tmp_path / "reuse-tuned.toml").read_text() == "# mine"
    screen.press("Enter")
    screen.see("Saved reuse-tuned")
    tuning = load_preset(tmp_path / "reuse-tuned.toml").settings.tuning
    assert (tuning.affinity, tuning.gc_freeze, tuning.token_budget) == (False, False, 8192)

    screen.tmux("resize-window", "-x", 160, "-y", 48)
    screen.see("Throughput.*KV reuse.*Input size.*GC pause")
    screen.press("1", "c")
    screen.see(r"(?s)A affinity o.*5 +A .*Verdict: ")
    screen.press("t")
    screen.see(r"◉ Trial \d")
    screen.press("Enter")
    screen.see("Bursts")
    screen.press("Space")
    screen.see("paused")
    screen.press("s", "e")
    wait_for(lambda: {path.suffix for path in tmp_path.glob("flametune-*")} == {".png", ".svg", ".json", ".csv", ".md"})
    screen.press("C-p")
    screen.see("Search for commands")
    screen.press("pick a pre")
    screen.see("key: p")
    screen.press("Enter")
    screen.see("no-reuse")
    screen.press("Escape")
    wait_for(lambda: "no-reuse" not in screen.tmux("capture-pane", "-p"))
    screen.press("q")
    screen.see("status 0")
    assert gone(processes)

    replay = terminal((160, 48), "replay", "session.jsonl")
    replay.tmux("kill-session", "-t", "0")
    replay.see("replay 0:")
    replay.press("End")
    replay.see(r"replay (\d+:\d+)/\1 end")
    replay.press("Space", "Home")
    replay.see("replay 0:00/.* paused")


def test_a_user_s_file_runs_on_two_shards_of_two_cards(terminal, tmp_path):
    rows = (json.dumps({"prompt": f"document {n % 4} " * 1000 + f"question {n}", "max_tokens": 8}) for n in range(16))
    (tmp_path / "mine.jsonl").write_text("\n".join(rows))
    layout = sets(device="emulated", shards=2, file="mine.jsonl", **{"pool.vllm.tensor_parallel_size": 2})
    screen = terminal((160, 48), *layout)
    screen.see(r"(?s)EMULATED  2 × 2 B200.*16 requests in")
    screen.see(r"(?s)318 GiB.*card 0.*159 GiB.*card 1.*159 GiB.*318 GiB.*card 0.*card 1")
    screen.tmux("resize-window", "-x", 80, "-y", 24)
    screen.see(r"cards (\d+% 159 GiB.*){4}")


@pytest.mark.parametrize("ending", ["sigkill", "closed terminal", "ctrl-c"])
def test_no_process_stays_behind(terminal, ending):
    screen = terminal((100, 30), *(["run", "reuse"] if ending == "ctrl-c" else []), *QUICK, *sets(shards=1))
    screen.see("req/s +baseline" if ending == "sigkill" else "importing vLLM")
    processes = screen.shell.children(recursive=True)
    assert len(processes) >= 3
    if ending == "sigkill":
        # A stopped engine cannot notice anything by itself.
        next(process for process in processes if "EngineCore" in process.name()).send_signal(signal.SIGSTOP)
        processes[0].kill()
    elif ending == "ctrl-c":
        screen.press("C-c")
    else:
        screen.tmux("kill-server")
    wait_for(lambda: gone(processes), 10)
