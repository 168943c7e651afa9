"""Postgres, Redis, a leader, a standby and gateways, as real processes on loopback."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from prometheus_client.parser import text_string_to_metric_families

from interlock_agent.identity import Identity, save_identity
from interlock_gateway.keys import key_pem, new_key, signing_request
from support.postgres import Postgres, free_port
from support.redis import Redis
from support.server import Server, eventually
from support.sysfs import Process

_ENROLLERS = 8
_PATIENCE_S = 120


class Deployment:
    def __init__(self, stack, folder, fabric, gateways, tls):
        """`stack` ends the processes."""
        self.redis = stack.enter_context(Redis())
        db = stack.enter_context(Postgres()).new_database()
        self.leader, self.standby = replicas = [
            Server(folder, db, fabric, "--redis", self.redis.url, auth=tls) for _ in range(2)
        ]
        for replica in replicas:
            stack.callback(replica.stop)
            replica.start()
        self.entrance = self.leader
        """The replica that takes requests."""
        env = {}
        if tls:
            env["INTERLOCK_TOKEN"] = self.call("POST", "/v1/tokens", role="gateway")["token"]
        flags = "--server", ",".join(replica.url for replica in replicas), "--redis", self.redis.url
        self.gateways = {}
        for number in range(gateways):
            address = f"127.0.0.1:{free_port()}"
            arguments = "gateway", *flags, "--grpc", address, "--tls" if tls else "--no-auth"
            self.gateways[address] = Process(folder / f"gateway{number}.log", *arguments, env=env)
            stack.callback(self.gateways[address].stop)
        eventually(lambda: self.gateways.keys() <= self.agents().keys(), _PATIENCE_S)

    def call(self, method, path, **body):
        """Asks again, soon, for as long as it is told to or gets no answer."""

        def answer():
            try:
                response = self.entrance.http.request(method, path, json=body or None)
            except httpx.TransportError:
                return None
            return None if response.status_code in (429, 503) else response

        response = eventually(answer, _PATIENCE_S)
        assert response.is_success, response.text
        return response.json()

    def agents(self):
        """How many the leader knows of, at each member."""
        return {one["name"]: one["agents"] for one in self.call("GET", "/v1/cluster")["members"]}

    def metrics(self):
        """The leader's, by name and the values of the labels."""
        families = text_string_to_metric_families(self.entrance.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {(sample.name, *sample.labels.values()): sample.value for sample in samples}

    def redis_bytes(self):
        """That have gone into it. As many come out."""
        return self.redis.client.info("stats")["total_net_input_bytes"]

    def enrol(self, hosts, state_dir):
        """Returns how long it took."""

        def enrol_one(host):
            key, path = new_key(), f"/v1/hosts/{host}/certificate"
            signed = self.call("POST", path, signing_request=signing_request(key))
            pems = key_pem(key), signed["certificate"].encode(), signed["authority"].encode()
            save_identity(state_dir, host, Identity(*pems))

        began = time.monotonic()
        with ThreadPoolExecutor(_ENROLLERS) as pool:
            list(pool.map(enrol_one, hosts))
        return time.monotonic() - began
