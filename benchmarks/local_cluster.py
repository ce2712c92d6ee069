"""A Ray cluster on this machine's loopback, which contacts no outside host."""

import os
import socket
from contextlib import contextmanager
from pathlib import Path

from fedvrl.offline import inside_ray_home


class LocalCluster:
    """Join it at ``address``, or at ``client``. Its logs are under ``home``."""

    def __init__(self, cluster):
        self._cluster, self.home = cluster, Path.home()
        self.address = self.client = ""

    def add_node(self, **options):
        """With one CPU. The first is the head. Gives a function that kills the node."""
        if not self.address:
            with socket.create_server(("127.0.0.1", 0)) as free:
                options["ray_client_server_port"] = port = free.getsockname()[1]
            self.client = f"ray://127.0.0.1:{port}"
        node = self._cluster.add_node(num_cpus=1, include_dashboard=False, **options)
        self.address = self._cluster.address
        return lambda: self._cluster.remove_node(node, allow_graceful=False)


@contextmanager
def local_cluster():
    with inside_ray_home():
        os.environ.update(GRPC_ENABLE_FORK_SUPPORT="0", PYTHONPATH=str(Path(__file__).parents[1]))
        from ray.cluster_utils import Cluster

        cluster = Cluster(shutdown_at_exit=False)
        try:
            yield LocalCluster(cluster)
        finally:
            cluster.shutdown()
