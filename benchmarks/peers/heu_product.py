"""W' Enc(M) with HEU's Paillier, in HEU's own environment. Prints the seconds of each step."""

import json
import sys
import time

import numpy as np
from heu import numpy as hnp
from heu import phe


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


if __name__ == "__main__":
    matrices = np.load(sys.argv[1])
    kit = hnp.setup(phe.SchemaType.ZPaillier, int(sys.argv[2]))
    whole = phe.IntegerEncoder(kit.get_schema(), 1)
    plain, weights = kit.array(matrices["m"], whole), kit.array(matrices["w"].T.copy(), whole)
    encrypted, encrypting = timed(lambda: kit.encryptor().encrypt(plain))
    product, multiplying = timed(lambda: kit.evaluator().matmul(weights, encrypted))
    opened, decrypting = timed(lambda: kit.decryptor().decrypt(product).to_numpy(whole))
    if not np.array_equal(opened, matrices["w"].T @ matrices["m"]):
        sys.exit("HEU's product is wrong.")
    print(json.dumps({"encrypt": encrypting, "multiply": multiplying, "decrypt": decrypting}))
