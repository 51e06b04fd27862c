"""Made-up keys in real formats. They are built here, so that no file holds one."""

import random
import string

ALNUM = string.ascii_letters + string.digits


def noise(length, alphabet=ALNUM, seed=0):
    return "".join(random.Random(f"{length} {seed}").choices(alphabet, k=length))


def github_token(seed=0):
    return "ghp" + "_" + noise(36, seed=seed)


def pem(label="OPENSSH PRIVATE KEY", headers=""):
    lines = [noise(64, ALNUM + "+/", seed) for seed in range(4)] + [noise(18) + "=="]
    return f"-----BEGIN {label}-----\n{headers}" + "\n".join(lines) + f"\n-----END {label}-----"
