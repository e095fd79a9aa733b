"""TLS and credentials, and that no secret is ever shown."""

import base64
import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from programs import NetTest, run

SECRET = "s3cr3t"


class Key:
    """An nkey, which can sign the JWT of another."""

    def __init__(self, prefix: int) -> None:
        import nkeys

        self.seed: str = nkeys.encode_seed(os.urandom(32), prefix).decode()
        self.pair = nkeys.from_seed(self.seed.encode())
        self.public: str = self.pair.public_key.decode()

    def vouch_for(self, other: "Key", kind: str) -> str:
        def encode(data: bytes) -> str:
            return base64.urlsafe_b64encode(data).decode().rstrip("=")

        unlimited = {"subs": -1, "data": -1, "payload": -1}
        limits: dict[str, dict[str, Any]] = {
            "operator": {},
            "account": {"limits": unlimited | {"conn": -1, "wildcards": True}},
            "user": unlimited,
        }
        claims = {
            "iss": self.public,
            "sub": other.public,
            "iat": 1,
            "nats": {"type": kind, "version": 2, **limits[kind]},
        }
        claims["jti"] = hashlib.sha256(other.public.encode()).hexdigest()
        text = ".".join(encode(json.dumps(part).encode()) for part in [{"typ": "JWT", "alg": "ed25519-nkey"}, claims])
        return f"{text}.{encode(self.pair.sign(text.encode()))}"


class SecurityTest(NetTest):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.secrets = [SECRET]

    def log_in(self, expected: str, servers: str, **options: object) -> None:
        done = run("net_node", "log-in", servers, *(f"{name}={value}" for name, value in options.items()))
        self.assertIn(expected, done.stdout)
        self.assertEqual(done.returncode, 0 if expected == "echoed" else 1)
        for secret in self.secrets:
            self.assertNotIn(secret, done.stdout + done.stderr)

    def certify(self, name: str, issuer: str = "", address: str = "127.0.0.1") -> Path:
        """Makes NAME.pem and NAME.key. With no issuer it is an authority's."""
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.pem"
        if issuer:
            command += f" -CA {issuer}.pem -CAkey {issuer}.key -addext subjectAltName=IP:{address}"
            command += " -addext basicConstraints=CA:FALSE"
        subprocess.run(["openssl", *command.split()], cwd=self.folder, check=True, capture_output=True)
        return self.folder / f"{name}.pem"

    def tls_url(self, certificate: Path, more: str = "") -> str:
        server = self.server(
            f'tls {{ cert_file: "{certificate}", key_file: "{certificate.with_suffix(".key")}", {more} }}'
        )
        return f"tls://127.0.0.1:{server.port}"

    def test_only_a_trusted_certificate_for_the_right_address_is_accepted(self) -> None:
        self.need("openssl")
        ours, theirs = self.certify("ours"), self.certify("theirs")
        url = self.tls_url(self.certify("server", "ours"))
        self.log_in("echoed", url, ca=ours)
        self.log_in("invalid peer certificate", url, ca=theirs)
        self.log_in("invalid peer certificate", url)
        self.log_in("invalid peer certificate", url.replace("tls:", "nats:"))
        self.log_in("not valid for name", self.tls_url(self.certify("other", "ours", "127.0.0.2")), ca=ours)
        self.log_in("cannot read `ca_file`", url, ca=self.folder / SECRET)

    def test_tls_that_was_asked_for_never_falls_back_to_plain_text(self) -> None:
        self.need("openssl")
        url = self.server().url
        self.log_in("cannot connect", url.replace("nats:", "tls:"), timeout_ms=300)
        self.log_in("cannot connect", url, ca=self.certify("ours"), timeout_ms=300)

    def test_the_client_shows_its_certificate(self) -> None:
        self.need("openssl")
        ours, client = self.certify("ours"), self.certify("client", "ours")
        url = self.tls_url(self.certify("server", "ours"), f'ca_file: "{ours}", verify: true')
        self.log_in("echoed", url, ca=ours, certificate=client, key=client.with_suffix(".key"))
        self.log_in("cannot connect", url, ca=ours)
        self.log_in("go together", url, ca=ours, certificate=client)
        (self.folder / "bad.key").write_text(f"-----BEGIN {SECRET}\n")
        self.log_in("TLS cannot be set up", url, ca=ours, certificate=client, key=self.folder / "bad.key")

    def test_tokens(self) -> None:
        url = self.server(f'authorization {{ token: "{SECRET}" }}').url
        self.log_in("echoed", url, token=SECRET)
        self.log_in("echoed", url.replace("//", f"//{SECRET}@"))
        self.log_in("does not accept the credentials", url)
        self.log_in("does not accept the credentials", url, token=SECRET + "x")

    def test_passwords(self) -> None:
        url = self.server(f'authorization {{ user: me, password: "{SECRET}/@" }}').url
        self.log_in("echoed", url, user="me", password=SECRET + "/@")
        self.log_in("echoed", url.replace("//", f"//me:{SECRET}%2F%40@"))
        self.log_in("does not accept the credentials", url.replace("//", f"//me:{SECRET}@"))
        self.log_in("only one of", url, user="me", password=SECRET, token=SECRET)
        self.log_in("both in", url.replace("//", f"//me:{SECRET}@"), token=SECRET)
        self.log_in("same credentials", f"{url},{url.replace('//', f'//{SECRET}@')}")
        for bad in [f"{url}/{SECRET}@127.0.0.1", f"{SECRET}://127.0.0.1:1", f"nats://me:{SECRET}@", f"{url},"]:
            self.log_in("is not like nats://", bad)

    def test_credentials_files(self) -> None:
        self.need("nkeys")
        operator, account, user, stranger = Key(14 << 3), Key(0), Key(20 << 3), Key(20 << 3)
        self.secrets += [user.seed, stranger.seed]
        (self.folder / "operator.jwt").write_text(operator.vouch_for(operator, "operator"))
        url = self.server(
            f'operator: "{self.folder / "operator.jwt"}"\nresolver: MEMORY\n'
            f'resolver_preload {{ {account.public}: "{operator.vouch_for(account, "account")}" }}'
        ).url
        file = self.folder / "user.creds"
        for seed, expected in [(user.seed, "echoed"), (stranger.seed, "does not accept"), (SECRET, "does not hold")]:
            parts = [("NATS USER JWT", account.vouch_for(user, "user")), ("USER NKEY SEED", seed)]
            file.write_text(
                "".join(f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n" for name, text in parts)
            )
            self.log_in(expected, url, credentials=file)
        self.log_in("cannot read `credentials_file`", url, credentials=user.seed)
