"""What counts as a secret in a text, and what only looks like one."""

import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokens import AWS_SECRET, BASE62, HEX, HUGGING_FACE, ISSUED, made_up, private_key

from hpckit.model.secrets import HIDDEN, hide_secrets, secrets_in

QUICK = settings(max_examples=100, deadline=None, derandomize=True, database=None)
UUID = "-".join(HEX[start:end] for start, end in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32)))
GIVEN = [
    ("export AWS_SECRET_ACCESS_KEY={}", AWS_SECRET),
    ("AWS_SECRET_ACCESS_KEY='{}' python x.py", "/" + "abcd" * 9),
    ("AWS_SECRET_ACCESS_KEY={}", "/ab/" + "abcd" * 9),
    ("aws_secret_access_key = {}", AWS_SECRET),
    ("aws configure set aws_secret_access_key {}", HEX),
    ("OPENAI_KEY={}", "any-old-value"),
    ("MY_SERVICE_KEY={};", HEX),
    ("HF_TOKEN_WRITE={}", HEX),
    ("NEPTUNE_KEY={}", UUID),
    ("DB_PASS={} ./run", "hunter2"),
    ("PGPASSWORD={}", "1234"),
    ("export WANDB_API_KEY='{}'", "two words!"),
    ('PASSWORD="{}" x', r"a\"b \$c"),
    ('TOKEN="${{HF_TOKEN:-{}}}"', HEX),
    ("+  api_key: {}", "swordfish"),
    ("x --hub-token {} --lr 1", "abcdefghi"),
    ("x --api-key={}", "abcdefghi"),
    ("x trainer.wandb_key={} lr=1", HEX),
    ("{{'password': '{}'}}", "abcdefghi"),
    ('{{\\"accessToken\\": \\"{}\\"}}', "abcdefghi"),
    ("Namespace(hf_token='{}', lr=1)", "abcdefghi"),
    ('os.environ["WANDB_API_KEY"] = "{}"', HEX),
    ("Command '['x', '--token', '{}']' failed", "abcdefghi"),
    ("Using token {}.", HEX),
    ("wandb login {}", HEX),
    ("wandb login --relogin --host https://example.org '{}'", "local-" + HEX),
    ("['wandb', 'login', '{}']", HEX),
    ('wandb.login(key="{}")', HEX),
    ("docker login -u me -p {} example.org", "hunter2"),
    ("curl -s -u me:{} example.org", "hunter2"),
    ("curl -H 'Authorization: Bearer {}' example.org", HEX),
    ("machine example.org login me password {}", "hunter2"),
    ("git clone https://me:{}@example.org/x", "abc"),
    ("git clone https://{}@example.org/x", HEX),
    ("https://example.org/x?a=1&token={}&b=2", HEX),
    ("https://example.org/x?X-Amz-Signature={}", HEX),
]
HEALTHY = [
    f"commit {HEX} sha256:{HEX}{HEX[:24]} cache_key={HEX} GPU-{UUID} run_id={UUID}",
    f"integrity sha512-{made_up(86)}== md5: {made_up(32)} gdown {made_up(33)} /data/{made_up(33)}/x",
    f"~/.cache/huggingface/hub/models--meta-llama--Llama-3.1-8B-Instruct/snapshots/{HEX}",
    "TOKEN_FILE=/home/x/tok HF_TOKEN=/run/secrets/hf SSH_PRIVATE_KEY=~/.ssh/id_rsa --token secrets/hf.txt",
    "HF_TOKEN=$(cat token) API_KEY=$MY_KEY PASSWORD=${PW} --token {{ token }} wandb login $KEY OPENAI_API_KEY=EMPTY",
    "tokenizer=bert-base-cased max_tokens=100000000 --max-tokens 100000000 TOKENIZERS_PARALLELISM=false",
    "eos_token='<|endoftext|>' pad_token=endoftext hub_token=<HUB_TOKEN> use_auth_token=False --use-token --lr 1",
    "--sort-key name --input-key conversations LABEL_KEY=sentence1 S3_KEY=data/train2017.tar",
    "RuntimeError: missing_key: encoder.weight; KeyError: 'model.layers.10.self_attn.q_proj.weight'",
    "time_per_token=0.01234567 loss_token: 2.34567891 tokens_per_s=123456789 forward_pass=completed",
    "Qwen/Qwen2.5-Coder-32B-Instruct-GPTQ-Int4 TinyLlama-1_1B-Chat-v1_0-LoRA-r16-A100x8 hf_transformers4_baseline",
    "sk-learn-baseline-run-2 task-specific-embedding hf_hub_download_with_retry XLMRobertaForSequenceClassification",
    "undefined symbol: _ZN3c106detail14torchCheckFailEPKcS2_jRKSs",
    "Invalid token: expected a name. Token is required. wandb login failed. password authentication failed",
    'login(token=args.hf_token); api_key = os.environ["API_KEY"]; token = tokenizer.encode(x); password = password',
    "x(token=self._token), info(token=token).sha --world_info=eyJsb2NhbGhvc3QiOiBbMCwgMSwgMiwgM119",
    "ssh://git@example.org:22/x tcp://node1:29500 PWD=/home/me/work store_based_barrier_key:1",
]


@pytest.mark.parametrize(("form", "secret"), GIVEN, ids=[form for form, _ in GIVEN])
def test_a_secret_is_recognised_by_its_name_or_command(form, secret):
    assert hide_secrets(form.format(secret)) == form.format(HIDDEN)


@pytest.mark.parametrize("token", ISSUED, ids=range(len(ISSUED)))
def test_a_token_is_recognised_by_its_form(token):
    for form in ("{}", "ValueError: '{}' was refused", "sent {}.", "x=({})"):
        assert hide_secrets(form.format(token)) == form.format(HIDDEN)


@pytest.mark.parametrize("text", HEALTHY, ids=range(len(HEALTHY)))
def test_look_alikes_stay(text):
    assert hide_secrets(text) == text


@pytest.mark.parametrize("between", ["\n", "\r\n", "\n+", "\n-", "\n    ", "\\n", "\n[rank0]: "])
def test_a_private_key_loses_its_body_and_keeps_its_lines(between):
    first, body, last = private_key()
    shown = between.join([first, *[HIDDEN] * len(body), last, "after"])
    assert hide_secrets(between.join([first, *body, last, "after"])) == shown


def test_a_value_that_is_named_once_is_hidden_everywhere():
    assert hide_secrets(f"sent {HEX}\nWANDB_API_KEY={HEX}") == "sent [hidden]\nWANDB_API_KEY=[hidden]"


def test_a_value_is_known_as_the_program_gets_it():
    assert {"it's mine", "a$b-cdefg"} <= secrets_in("""PASSWORD='it'"'"'s mine' TOKEN="a\\$b-cdefg" """)
    assert hide_secrets("GET /a%24b-cdefg", ["a$b-cdefg"]) == "GET /[hidden]"


@QUICK
@given(st.integers(0, 10**6), st.integers(8, 40), st.sampled_from(["", "...", "… and more"]))
def test_a_known_value_is_hidden_wherever_it_was_cut(seed, kept, after):
    secret = made_up(40, "0123456789abcdef", seed)
    assert hide_secrets(f"got {secret[:kept]}{after}", [secret]) == f"got {HIDDEN}{after}"


@QUICK
@given(st.integers(0, 10**6), st.sampled_from(["", "/", "/a/", "+"]))
def test_any_aws_key_is_hidden_beside_its_name(seed, start):
    key = start + made_up(40 - len(start), BASE62 + "+/", seed)
    assert hide_secrets(f"AWS_SECRET_ACCESS_KEY={key} x") == f"AWS_SECRET_ACCESS_KEY={HIDDEN} x"


@QUICK
@given(st.text("0123456789abcdef", min_size=7, max_size=128), st.sampled_from(["", "commit ", "sha256=", "GPU-"]))
def test_no_hash_is_hidden(digest, before):
    assert hide_secrets(before + digest) == before + digest


PIECES = [*"=:'\"\\/@$ \n-", "TOKEN", "password", "--api-key", "://", "wandb login ", HEX, "word", "...", "\udc80"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(string.printable, max_size=60)


@QUICK
@given(TEXTS, TEXTS)
def test_a_token_is_hidden_and_the_line_count_kept_in_any_text(before, after):
    text = f"{before} {HUGGING_FACE} {after}"
    hidden = hide_secrets(text)
    assert HUGGING_FACE[3:] not in hidden
    assert hidden.count("\n") == text.count("\n")


def test_an_aws_key_is_hidden_but_a_long_camel_case_name_is_not():
    key, name = "wJalr" + "XUtnFEMI/K7MDENG/bPxRfiCYzzzzzzzKEY", "ResNet50ImageNetBaselineWarmup5LR01Seed3"
    line = "aws configure set aws_secret_access_key"
    assert hide_secrets(f"{line} {key}") == f"{line} [hidden]"
    assert hide_secrets(name) == name
