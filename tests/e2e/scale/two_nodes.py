"""A Ray cluster on loopback. `conftest.py` starts it in namespaces and with Ray's switches set.

It prints the head's address. Each line on stdin then has the second node killed and replaced.
"""

import sys

from ray.cluster_utils import Cluster

NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}

# So that the head sees a dead node in a second or two.
WATCHFUL = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}

cluster = Cluster(
    True, head_node_args=NODE | {"include_dashboard": False, "_system_config": WATCHFUL}
)
try:
    while True:
        node = cluster.add_node(**NODE)
        print(cluster.address, node.all_processes["raylet"][0].process.pid, flush=True)
        if not sys.stdin.readline():
            break
        cluster.remove_node(node, allow_graceful=False)
finally:
    cluster.shutdown()
