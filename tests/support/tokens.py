"""Made-up secrets. They are built when a test runs, so that no scanner finds one in the repository."""

import random
import string

BASE62 = string.ascii_letters + string.digits


def made_up(length, alphabet=BASE62, seed=0):
    return "".join(random.Random(f"{length} {seed}").choices(alphabet, k=length))


HEX = made_up(40, "0123456789abcdef")
OTHER_HEX = made_up(40, "0123456789abcdef", seed=1)
HUGGING_FACE = "hf" + "_" + made_up(34, string.ascii_letters)
AWS_SECRET = "/" + made_up(20) + "/" + made_up(18)
ISSUED = [
    HUGGING_FACE,
    AWS_SECRET,
    "gh" + "p_" + made_up(36),
    "github" + "_pat_" + made_up(22) + "_" + made_up(59),
    "sk" + "-" + made_up(48),
    "sk" + "-proj-" + made_up(120, BASE62 + "-_"),
    "sk" + "-ant-api03-" + made_up(95, BASE62 + "-_"),
    "sk" + "-or-v1-" + HEX,
    "gl" + "pat-" + made_up(20),
    "xo" + "xb-" + made_up(12, string.digits) + "-" + made_up(24),
    "AK" + "IA" + made_up(16, string.ascii_uppercase + "234567"),
    "AI" + "za" + made_up(35),
    "nv" + "api-" + made_up(64),
    "ey" + "J" + made_up(33) + ".ey" + "J" + made_up(60) + "." + made_up(43),
    made_up(43, BASE62 + "-_"),
]


def private_key():
    """Its first line, the lines of its body, and its last line."""
    body = [*(made_up(64, BASE62 + "+/", seed) for seed in range(3)), made_up(10) + "=="]
    first, last = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
    return first, body, last
