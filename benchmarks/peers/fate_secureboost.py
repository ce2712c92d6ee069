"""FATE's SecureBoost on a joined table, in FATE's own environment.

Arguments: the table, its training rows, the cipher, and the trees. Prints the CPU time of both
roles and their workers; and, under the cipher "mock", the scores of the other rows too.
"""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from multiprocessing.connection import wait
from pathlib import Path

import pandas as pd
from fate.arch import Context
from fate.arch.computing.backends.standalone import CSession
from fate.arch.config import cfg
from fate.arch.dataframe import PandasReader
from fate.arch.federation import FederationBuilder
from fate.ml.ensemble import HeteroSecureBoostGuest, HeteroSecureBoostHost

PARTIES = [("guest", "1"), ("host", "2")]
KEY_BITS = 1024  # FATE's default, and several times as fast as the 2048 that fedvrl insists on
DEPTH = 4


def play(party, table, training, cipher, trees, folder):
    guest, half = party[0] == "guest", (table.shape[1] - 1) // 2
    computing = CSession(session_id=f"bench_{party[0]}", data_dir=folder)
    federation = FederationBuilder(federation_session_id="bench", party=party, parties=PARTIES)
    context = Context(computing=computing, federation=federation.build_standalone(computing))
    context.cipher.set_phe(context.device, {"kind": cipher, "key_length": KEY_BITS})
    columns = [*table.columns[:half], "y"] if guest else table.columns[half:-1]
    ids = table.index.astype(str)
    own = table[columns].assign(sample_id=ids, id=ids)
    reader = PandasReader("sample_id", match_id_name="id", label_name="y" if guest else None)
    kind = HeteroSecureBoostGuest if guest else HeteroSecureBoostHost
    model = kind(num_trees=trees, max_depth=DEPTH)
    model.fit(context.sub_ctx("fit"), reader.to_frame(context, own[:training].copy()))
    if cipher == "mock":
        rows = reader.to_frame(context, own[training:].copy())
        scores = model.predict(context.sub_ctx("predict"), rows)
        if guest:
            frame = scores.as_pd_df()
            ordered = frame.set_index(frame["sample_id"].astype(int)).sort_index()["predict_score"]
            Path(folder, "scores.json").write_text(json.dumps(list(map(float, ordered))))
    for worker in multiprocessing.active_children():  # reaped, so that their time is counted
        worker.kill()
        worker.join()
    os._exit(0)


def play_or_fail(*arguments):
    try:
        with cfg.temp_override({"safety.phe.mock.allow": True}):  # the table is synthetic
            play(*arguments)
    except Exception:  # an orderly exit would wait for FATE's workers for ever
        traceback.print_exc()
        os._exit(1)


def main(path, training, cipher, trees):
    with tempfile.TemporaryDirectory() as folder:
        settings = pd.read_csv(path), int(training), cipher, int(trees), folder
        roles = [multiprocessing.Process(target=play_or_fail, args=(p, *settings)) for p in PARTIES]
        for role in roles:
            role.start()
        while running := [role.sentinel for role in roles if role.is_alive()]:
            wait(running, 1)
            if any(role.exitcode for role in roles):
                os.killpg(0, signal.SIGKILL)  # this script's own group: the rest would wait
        scores = Path(folder, "scores.json")
        found = json.loads(scores.read_text()) if scores.exists() else None
    print(json.dumps({"cpu": sum(os.times()[2:4]), "scores": found}))


if __name__ == "__main__":
    os.setpgrp()
    main(*sys.argv[1:])
