"""Generates a test NATS operator, account and user. Writes user.nk and user.creds, and prints the public data."""

import base64
import json
import os
from pathlib import Path

import nkeys

UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


def generate_key(kind):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), kind))


def encode_base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def build_jwt(issuer, subject, **claims):
    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "nats": {"version": 2, **claims}}
    signing_input = ".".join(encode_base64url(json.dumps(part).encode()) for part in (header, body))
    return f"{signing_input}.{encode_base64url(issuer.sign(signing_input.encode()))}"


operator, user = generate_key(nkeys.PREFIX_BYTE_OPERATOR), generate_key(nkeys.PREFIX_BYTE_USER)
system, account = generate_key(nkeys.PREFIX_BYTE_ACCOUNT), generate_key(nkeys.PREFIX_BYTE_ACCOUNT)
limits = UNLIMITED | dict.fromkeys(["conn", "mem_storage", "disk_storage", "streams", "consumer"], -1)

Path("user.nk").write_bytes(user.seed + b"\n")
Path("user.creds").write_text(f"""-----BEGIN NATS USER JWT-----
{build_jwt(account, user, type="user", **UNLIMITED)}
------END NATS USER JWT------

-----BEGIN USER NKEY SEED-----
{user.seed.decode()}
------END USER NKEY SEED------
""")
public_data = {
    "user": user.public_key.decode(),
    "operator": build_jwt(operator, operator, type="operator"),
    "system": system.public_key.decode(),
    "accounts": {
        system.public_key.decode(): build_jwt(operator, system, type="account"),
        account.public_key.decode(): build_jwt(operator, account, type="account", limits=limits),
    },
}
print(json.dumps(public_data))
