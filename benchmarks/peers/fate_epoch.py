"""FATE's coordinated logistic regression on a joined table, in FATE's own environment.

Prints the CPU time of all three roles and their workers for one epoch, and for two. The
difference is one epoch with no start-up, reading or key generation in it.
"""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
from multiprocessing.connection import wait

import pandas as pd
import torch
from fate.arch import Context
from fate.arch.computing.backends.standalone import CSession
from fate.arch.dataframe import PandasReader
from fate.arch.federation import FederationBuilder
from fate.ml.glm.hetero import coordinated_lr

PARTIES = [("guest", "1"), ("host", "2"), ("arbiter", "3")]


def play(party, table, key_bits, epochs, folder):
    role = party[0]
    computing = CSession(session_id=f"bench_{role}", data_dir=folder)
    federation = FederationBuilder(federation_session_id="bench", party=party, parties=PARTIES)
    context = Context(computing=computing, federation=federation.build_standalone(computing))
    context.cipher.set_phe(context.device, {"kind": "paillier", "key_length": key_bits})
    common = {
        "epochs": epochs,
        "batch_size": None,
        "optimizer_param": {
            "method": "sgd",
            "penalty": "l2",
            "alpha": 0.001,
            "optimizer_params": {"lr": 1.0},
        },
        "learning_rate_param": {"method": "constant", "scheduler_params": {"factor": 1.0}},
    }
    if role == "arbiter":
        coordinated_lr.CoordinatedLRModuleArbiter(early_stop="diff", tol=0, **common).fit(context)
    else:
        half, guest = (table.shape[1] - 1) // 2, role == "guest"
        columns = [*table.columns[:half], "y"] if guest else table.columns[half:-1]
        ids = table.index.astype(str)
        reader = PandasReader("sample_id", match_id_name="id", label_name="y" if guest else None)
        rows = reader.to_frame(context, table[columns].assign(sample_id=ids, id=ids))
        kind = getattr(coordinated_lr, f"CoordinatedLRModule{role.title()}")
        model = kind(init_param={"method": "zeros", "fit_intercept": guest}, **common)
        model.fit(context, rows)
        if not torch.any(model.estimator.w):
            sys.exit("The model did not move.")
    for worker in multiprocessing.active_children():  # reaped, so that their time is counted
        worker.kill()
        worker.join()
    os._exit(0)


def cpu_seconds(table, key_bits, epochs):
    before = sum(os.times()[2:4])
    with tempfile.TemporaryDirectory() as folder:
        roles = [
            multiprocessing.Process(target=play, args=(party, table, key_bits, epochs, folder))
            for party in PARTIES
        ]
        for role in roles:
            role.start()
        while running := [role.sentinel for role in roles if role.is_alive()]:
            wait(running, 1)
            if any(role.exitcode for role in roles):
                os.killpg(
                    0, signal.SIGKILL
                )  # this script's own group: the rest would wait for ever
    return sum(os.times()[2:4]) - before


if __name__ == "__main__":
    os.setpgrp()
    joined, bits = pd.read_csv(sys.argv[1]), int(sys.argv[2])
    print(json.dumps([cpu_seconds(joined, bits, epochs) for epochs in (1, 2)]))
