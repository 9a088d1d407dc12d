import numpy as np
import pytest

from surefoot.withholding import holds_placeholder, scrubbed, withheld


@pytest.mark.parametrize(
    "table",
    [
        *(
            {name: "hunter2"}
            for name in ("api_token", "apiKey", "API-KEY", "hf_token", "db_password", "token", "secret")
        ),
        {"aws_secret_access_key": "hunter2"},
        {"password": 20260102},
        {"auth": ("me", "hunter2")},
        {"client": {"headers": {"Authorization": "Bearer hunter2"}}},
        {"headers": [("X-Api-Key", "hunter2")]},
        {"command": ["sim", "--token", "hunter2"]},
        {"url": "postgres://me:hunter2@localhost/db"},
        {"url": "https://me:p@hunter2@localhost/db"},
        {"urls": ["http://localhost/sim?mode=fast&access_token=hunter2"]},
        {"openai_key": "sk-hunter2-abc"},
        {"token": 20260102},
        {"creds": ["me", "hunter2"]},
        {"config": '{"mode":"a","api_key":"hunter2"}'},
        {"headers": ["Authorization: Bearer hunter2"]},
        {"url": "postgres://me:ab/hunter2@localhost/db"},
        {"source": "me:hunter2@tcp(localhost:3306)/db"},
        {"arguments": "--fast --token hunter2"},
        {"connection": "Server=localhost;Password=hunter2;"},
    ],
    ids=str,
)
def test_a_secret_is_withheld_once_and_for_all(table):
    kept = withheld({"env_kwargs": table})
    assert holds_placeholder(kept)
    assert "hunter2" not in str(kept)
    assert "20260102" not in str(kept)
    assert withheld(kept) == kept


def test_what_only_sounds_secret_is_kept():
    table = {"max_tokens": 5, "token_size": 3, "pad_token": "<pad>", "tokenizer": "bpe", "secret_number": 7}
    table |= {"observation_key": "pixels", "use_auth": True, "api_token": None, "token_file": "t.txt", "keys": 2}
    table |= {"url": "http://localhost:80/a?b=c", "size": (3, 4), "author": "me", "passes": "many"}
    table |= {"items": ["key", "door"], "colours": {"key": "yellow"}, "base_token": "ETH", "tokens": ["BTC", "ETH"]}
    table |= {"render_pass": "depth", "max_session_tokens": 5, "page": "http://localhost:80/@me", "code": "a.py:Token"}
    assert withheld(table) == table


def test_a_bulky_value_becomes_a_digest_of_its_content():
    array = np.arange(10_000)
    same, listed, other, text = (
        withheld({"map": one})["map"] for one in (array, array.tolist(), array + 1, "x" * 10**6)
    )
    assert same == listed != other
    assert holds_placeholder(text)
    assert len(text) < 40
    assert holds_placeholder(withheld({"moves": {(i, np.int64(i)): 0.5 for i in range(5000)}}))


def test_messages_lose_their_secrets_and_nothing_else():
    assert scrubbed("Bad api_token='a b' with max_tokens=5.") == "Bad api_token=<secret> with max_tokens=5."
    assert scrubbed("{'password': 'x', 'g': 9.8}") == "{'password': <secret>, 'g': 9.8}"
