"""The real daemon on loopback, with no switch: its listeners, its token and its state."""

import ssl
import subprocess

import pytest
import trustme

from orchestrator.errors import RechainError
from orchestrator.store import Store
from testbed.waiting import wait_for
from tests.daemon.running import configure, free_port, running

ORDER = "/api/v1/chains/web/order"


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", "Basic abc", b"Bearer \xe9"])
@pytest.mark.parametrize(
    ("method", "path"), [("GET", "/api/v1/chains/web"), ("PUT", ORDER), ("DELETE", ORDER), ("GET", "/api/x")]
)
def test_every_api_route_needs_the_token(api, method, path, authorization):
    assert api.request(method, path, headers={"Authorization": authorization}, content="{").status_code == 401


def test_the_token_is_private(api):
    assert (api.directory / "state/token").stat().st_mode & 0o777 == 0o600


def test_it_is_alive_but_not_ready_and_says_why(api):
    assert api.get("/readyz", headers={"Authorization": ""}).status_code == 503
    chain = api.get("/api/v1/chains/web").json()
    assert (chain["order"], chain["mode"]) == (["ddos", "firewall", "ids"], "adaptive")
    assert chain["cause"] == "switch s1 is not connected"
    assert api.get("/api/v1/chains/other").status_code == 404


def test_metrics_need_no_token_and_carry_the_prefix(api):
    lines = api.get("/metrics", headers={"Authorization": ""}).text.splitlines()
    assert 'rechain_switch_connected{switch="s1"} 0.0' in lines
    assert all(line.startswith(("#", "rechain_")) for line in lines)


@pytest.mark.parametrize(
    "body",
    [
        "",
        "[]",
        '{"order": "ids"}',
        '{"order": ["ids"]}',
        '{"order": ["ids", "ids", "ddos"]}',
        '{"order": [1]}',
        "[" * 9000,
    ],
    ids=lambda body: body[:30],
)
def test_an_order_that_is_no_permutation_is_refused(api, body):
    assert api.put(ORDER, content=body).status_code == 422


def test_a_huge_body_is_refused(api):
    assert api.put(ORDER, content=" " * 100_000).status_code == 413


def test_a_pin_is_not_confirmed_without_the_switch(api):
    assert api.put(ORDER, json={"order": ["ids", "ddos", "firewall"]}).status_code == 503
    assert api.get("/api/v1/chains/web").json()["mode"] == "adaptive"


REPORTS = "/api/v1/instances/ids1/reports"


def as_agent(api, instance):
    return {"Authorization": f"Bearer {(api.directory / 'state/agents' / instance).read_text().strip()}"}


def test_an_agents_token_is_good_for_its_own_reports_and_nothing_else(api):
    assert api.post(REPORTS, json={}, headers=as_agent(api, "ids1")).status_code == 200
    assert api.post(REPORTS, json={}, headers=as_agent(api, "fw1")).status_code == 403
    assert api.post(REPORTS, json={}).status_code == 403
    for method, path in (("GET", "/api/v1/instances/ids1"), ("PUT", ORDER), ("POST", "/api/v1/blocks")):
        assert api.request(method, path, headers=as_agent(api, "ids1")).status_code == 403


def test_a_report_is_bounded_and_its_text_stays_text(api):
    def send(content):
        return api.post(REPORTS, content=content, headers=as_agent(api, "ids1")).status_code

    assert send('{"summary": {"interval_s": 1, "problems": ["a\\nERROR \\u001b[2J"]}}') == 200
    wait_for(lambda: send("{}") and api.get("/api/v1/instances/ids1").json()["agent"], "the report to show")
    assert api.get("/api/v1/instances/ids1").json()["agent"]["report"]["problems"] == ["a\ufffdERROR \ufffd[2J"]
    assert send('{"summary": {"interval_s": NaN}}') == 422
    assert send('{"alerts": [{"rule": "1:1", "dropped": true, "src": "::1", "dst": "127.0.0.1"}]}') == 422
    assert send(" " * 300_000) == 413
    wait_for(lambda: send("{}") == 429, "the rate limit", every_s=0)
    assert api.get("/healthz").is_success


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "give at least one of"),
        ({"src": "198.19.0.1/24"}, "host bits"),
        ({"dst_port": 80}, "ports need a protocol"),
        ({"src": "198.19.0.1", "lifetime_s": 0}, "out of range"),
        ({"src": "198.19.0.1", "chains": ["wbe"]}, "did you mean web"),
        ({"src": "198.19.0.1", "source": "x"}, "source"),
    ],
)
def test_a_block_that_makes_no_sense_is_refused(api, body, cause):
    answer = api.post("/api/v1/blocks", json=body)
    assert (answer.status_code, cause in answer.text) == (422, True)


def test_a_block_made_while_the_switch_is_away_is_kept_until_it_ends(api):
    assert "the change is kept" in api.post("/api/v1/blocks", json={"src": "198.19.0.1", "lifetime_s": 2}).text
    assert [each["src"] for each in api.get("/api/v1/blocks").json()["blocks"]] == ["198.19.0.1/32"]
    wait_for(lambda: not api.get("/api/v1/blocks").json()["blocks"], "the block to end")


def test_a_port_or_a_state_dir_in_use_is_named(api, tmp_path):
    busy_port = subprocess.run(configure(tmp_path, api.openflow_port, free_port()), capture_output=True, text=True)
    assert busy_port.returncode == 1
    assert busy_port.stderr.startswith(f"cannot listen on 127.0.0.1:{api.openflow_port}: Address already in use")
    with pytest.raises(RechainError, match="another rechain is running"):
        Store(api.directory / "state")


def test_the_api_serves_tls(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "api.pem")
    with running(tmp_path, context, tls={"certificate": "api.pem", "key": "api.pem"}) as client:
        assert client.get("/api/v1/chains").json()["chains"][0]["name"] == "web"
