import json
import sqlite3
from ipaddress import ip_network

import pytest

from chains.blocks import Block
from chains.model import Headers
from orchestrator import history
from orchestrator.errors import RechainError
from orchestrator.history import History
from orchestrator.store import Pin, Store


def make(api, name, role="read", **more):
    made = api.post("/api/v1/tokens", json={"name": name, "role": role, **more}).json()
    return {"Authorization": f"Bearer {made['token']}"}


def test_a_read_only_token_changes_nothing_and_sees_no_token(api):
    reader = make(api, "noc")
    assert api.get("/api/v1/chains", headers=reader).status_code == 200
    for method, path in (("POST", "/api/v1/reload"), ("DELETE", "/api/v1/chains/web/order"), ("GET", "/api/v1/tokens")):
        refused = api.request(method, path, headers=reader)
        assert (refused.status_code, refused.headers["content-type"]) == (403, "application/problem+json")
    assert api.post("/api/v1/tokens", json={"name": "noc", "role": "admin"}).status_code == 409


def test_a_token_is_in_no_log_record_or_database_and_ends_when_it_is_revoked_with_its_stream(api):
    reader = make(api, "wall")
    with api.stream("GET", "/api/v1/events", headers=reader) as stream:
        agent = make(api, "second", "agent", instance="fw1")
        lines = (line for line in stream.iter_lines() if line.startswith("data:"))
        assert json.loads(next(lines)[5:])["sentence"] == "the agent token second is made: asked for by admin"
        assert api.post("/api/v1/instances/fw1/reports", json={}, headers=agent).status_code == 200
        assert api.delete("/api/v1/tokens/wall").status_code == 204
        assert list(lines) == []
    assert api.get("/api/v1/chains", headers=reader).status_code == 401
    kept = b"".join(path.read_bytes() for path in (api.directory / "log", *api.directory.glob("state/state.db*")))
    assert not any(each["Authorization"][7:].encode() in kept for each in (reader, agent, api.headers))


def test_a_request_that_began_before_its_token_was_revoked_is_refused(api):
    slow = make(api, "slow", "admin")

    def body():
        yield b'{"name": "heir", '
        api.delete("/api/v1/tokens/slow")
        yield b'"role": "admin"}'

    assert api.post("/api/v1/tokens", content=body(), headers=slow).status_code == 401


def test_a_revoked_file_token_is_replaced_in_its_file(api):
    path = api.directory / "state/agents/ddos1"
    before = path.read_text()
    api.delete("/api/v1/tokens/agent:ddos1")
    answers = (
        api.post("/api/v1/instances/ddos1/reports", json={}, headers={"Authorization": f"Bearer {each.strip()}"})
        for each in (before, path.read_text())
    )
    assert [each.status_code for each in answers] == [401, 200]


def test_pages_hold_everything_once_and_a_stream_replays_what_was_missed(api):
    for number in range(5):
        make(api, f"page{number}")
    for key in ("tokens", "decisions"):
        paged, page = [], api.get(f"/api/v1/{key}", params={"limit": 2}).json()
        while paged.extend(page[key]) or page["next"]:
            page = api.get(f"/api/v1/{key}", params={"limit": 2, "cursor": page["next"]}).json()
        assert paged == api.get(f"/api/v1/{key}").json()[key]
    with api.stream("GET", "/api/v1/events", headers={"Last-Event-ID": str(paged[2]["id"])}) as stream:
        lines = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        assert [next(lines), next(lines)] == [paged[1], paged[0]]


def test_a_bad_file_is_refused_whole_with_its_line(api):
    path = api.directory / "rechain.yaml"
    sound = path.read_text()
    path.write_text(sound.replace("web:", "shop:") + "oops: 1\n")
    assert f"rechain.yaml:{sound.count(chr(10)) + 1}: unknown key 'oops'" in api.post("/api/v1/reload").json()["detail"]
    assert "rechain_last_reload_successful 0.0" in api.get("/metrics").text
    assert api.get("/api/v1/chains/web").status_code == 200
    path.write_text(sound.replace("web:", "shop:").replace("ids1:", "ids9:"))
    assert "chain shop is added" in api.post("/api/v1/reload").json()["changes"]
    assert (api.directory / "state/agents/ids9").exists()


def test_the_history_is_bounded_and_goes_on_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "KEPT_RECORDS", 50)
    path = Store(tmp_path).path
    for _ in range(2):
        record = History(path)
        for number in range(100):
            record.note("drain", f"change {number}")
        record.close()
    assert [each.id for each in History(path).newest(1000, below=1000)] == list(range(200, 150, -1))


def test_a_store_of_format_1_opens_whole(tmp_path):
    record = {"id": 4, "time": "2027-01-02T10:00:00Z", "chain": "web", "actor": "admin", "cause": "pin"}
    record |= {"change": "c", "seen": "s", "sentence": "c: s"}
    with sqlite3.connect(tmp_path / "state.db") as database:
        database.executescript(f"""
            CREATE TABLE pins (chain TEXT PRIMARY KEY, functions TEXT NOT NULL, expires_s REAL);
            CREATE TABLE drains (instance TEXT PRIMARY KEY);
            CREATE TABLE blocks (id, protocol, src, dst, src_port, dst_port, chains, expires_s, cause, function);
            CREATE TABLE tokens (name TEXT PRIMARY KEY, role TEXT NOT NULL, instance TEXT, sha256 TEXT NOT NULL);
            CREATE TABLE facts (kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name));
            CREATE TABLE decisions (id INTEGER PRIMARY KEY, time_s REAL NOT NULL, chain TEXT, record TEXT NOT NULL);
            INSERT INTO pins VALUES ('web', '["ids", "ddos"]', 5.5);
            INSERT INTO drains VALUES ('ids1');
            INSERT INTO blocks VALUES ('b', 17, '198.19.0.0/16', NULL, 53, NULL, '["web"]', 9.5, 'why', NULL);
            INSERT INTO tokens VALUES ('noc', 'read', NULL, 'ab');
            INSERT INTO facts VALUES ('mode', 'web', '"observe"');
            INSERT INTO decisions VALUES (4, 1, 'web', '{json.dumps(record)}');
            PRAGMA user_version = 1;
        """)
    store = Store(tmp_path)
    assert (store.pins(), store.drains(), store.facts("mode")) == (
        {"web": Pin(("ids", "ddos"), 5.5)},
        {"ids1"},
        {"web": "observe"},
    )
    assert list(store.blocks()) == [
        Block("b", Headers(17, ip_network("198.19.0.0/16"), None, 53), ("web",), 9.5, "why")
    ]
    assert store.tokens() == [("noc", "read", None, "ab")]
    assert [each.sentence for each in History(store.path).newest(9, below=9)] == ["c: s"]


def test_a_store_that_cannot_be_read_is_named_and_left_as_it_is(tmp_path):
    (tmp_path / "state.db").write_text("not a database")
    with pytest.raises(RechainError, match=r"state\.db: file is not a database"):
        Store(tmp_path)
    assert (tmp_path / "state.db").read_text() == "not a database"
