"""`compare --best-stock`, on real servers."""

import json
import os
import sys

from support import flametune, sets

# It stands in for a router that is installed and cannot start.
BROKEN_ROUTER = f"#!{sys.executable}\nraise ValueError('no such option')\n"


def test_serve_meets_the_best_of_the_stock_set_ups_over_http(tmp_path):
    (router := tmp_path / "vllm-router").write_text(BROKEN_ROUTER)
    router.chmod(0o755)
    work = sets(device="emulated", shards=1, documents=6, document_tokens=2048, output_tokens=8)
    done = flametune(
        *("compare", "reuse", *work, "--best-stock", "--pairs", "2", "--json"),
        env=os.environ | {"PATH": f"{tmp_path}:/usr/bin:/bin"},
    )
    found = json.loads(done.stdout)
    assert list(found["stock"]) == ["default vLLM", "standalone", "standalone with the admission window"]
    assert (found["a"], found["b"]) == (f"best stock, {max(found['stock'], key=found['stock'].get)}", "flametune serve")
    assert "vllm-router is left out, since it failed. Shard 0: no such option" in done.stderr
    assert found["unequal_work"] is None
    assert all(pair[arm]["cached_tokens"] == 6 * 3 * 2048 for pair in found["pairs"] for arm in "ab")


def test_it_chooses_both_arms_itself():
    assert "--set" in flametune("compare", "reuse", "--best-stock", "--a", "affinity=false", status=2).stderr
