import json
import sqlite3
from contextlib import closing
from ipaddress import ip_network

import pytest

from chains.blocks import Block
from chains.labels import Labels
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
    for _ in range(2):
        store = Store(tmp_path)
        record = History(store.path, store.database.last_decision)
        for number in range(100):
            record.note("drain", f"change {number}")
        record.close()
        store.close()
    assert [each.id for each in History(store.path, 0).newest(1000, below=1000)] == list(range(200, 150, -1))


BLOCK = {"id": "b", "headers": {"protocol": 17, "src": "198.19.0.0/16", "src_port": 53}, "chains": ["web"]}
FORMAT_1 = {
    ("pins", "web"): ([["ids", "ddos"], 5.5], Pin(("ids", "ddos"), 5.5)),
    ("mode", "web"): ("observe", "observe"),
    ("drains", "ids1"): (True, True),
    ("blocks", "b"): (
        BLOCK | {"expires_s": 9.5, "cause": "why", "function": None},
        Block("b", Headers(17, ip_network("198.19.0.0/16"), None, 53), ("web",), 9.5, "why"),
    ),
    ("tokens", "noc"): (["read", None, "ab"], ("read", None, "ab")),
    ("secrets", "admin"): ("cd", "cd"),
    ("labels", "web"): ({"tag": 2000, "slots": {"ids": 1}}, Labels(2000, {"ids": 1})),
    ("holders", "ids"): (["ids1"], ("ids1",)),
    ("table_size", "1"): (512, 512),
}


def format_1(directory, *more):
    record = {"id": 4, "time": "2027-01-02T10:00:00Z", "chain": "web", "actor": "admin", "cause": "pin"}
    record |= {"change": "c", "seen": "s", "sentence": "c: s"}
    with closing(sqlite3.connect(directory / "state.db", isolation_level=None)) as database:
        database.executescript(f"""
            CREATE TABLE facts (kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name));
            CREATE TABLE decisions (id INTEGER PRIMARY KEY, time_s REAL NOT NULL, chain TEXT, record TEXT NOT NULL);
            INSERT INTO decisions VALUES (4, 1, 'web', '{json.dumps(record)}');
            PRAGMA user_version = 1;
        """)
        rows = [(*key, json.dumps(written)) for key, (written, _) in FORMAT_1.items()]
        database.executemany("INSERT INTO facts VALUES (?, ?, ?)", [*more, *rows])


def holds_format_1(store):
    return all(store.facts(kind) == {name: value} for (kind, name), (_, value) in FORMAT_1.items())


def test_a_store_of_format_1_opens_whole_and_is_written_back_whole(tmp_path):
    format_1(tmp_path)
    for _ in range(2):
        with closing(Store(tmp_path)) as store:
            assert (holds_format_1(store), store.database.damage) == (True, None)
    assert [each.sentence for each in History(store.path, 4).newest(9, below=9)] == ["c: s"]


def test_a_damaged_store_is_set_aside_each_time_and_what_can_be_read_is_kept(tmp_path):
    format_1(tmp_path, ("pins", "shop", "[7"))
    with closing(Store(tmp_path)) as store:
        assert holds_format_1(store)
    for text in ("not a database", "nor is this"):
        (tmp_path / "state.db").write_text(text)
        with closing(Store(tmp_path)) as store:
            assert "file is not a database" in store.database.damage
            store.set_fact("drains", "fw1", True)
    assert sorted(each.read_bytes()[:14] for each in tmp_path.glob("state.db.damaged-*")) == [
        b"SQLite format ",
        b"nor is this",
        b"not a database",
    ]


def test_a_store_from_a_later_version_is_refused_and_left_as_it_is(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(RechainError, match="from a newer rechain"):
        Store(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["state.db"]
