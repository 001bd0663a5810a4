"""A Ray cluster on this machine. Start it only where there is nothing but loopback."""

import contextlib
import os

import psutil


@contextlib.contextmanager
def nodes(count, **resources):
    assert [name for name, stats in psutil.net_if_stats().items() if stats.isup] == ["lo"]
    os.environ.update(RAY_USAGE_STATS_ENABLED="0")
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    options = {"num_cpus": 1, "object_store_memory": 2**27, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    try:
        yield cluster, [cluster.add_node(**options, **resources) for _ in range(count)]
    finally:
        ray.shutdown()
        cluster.shutdown()
