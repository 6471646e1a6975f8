"""The whole pipeline, against a fake server on loopback."""

import http.server
import json
import os
import random
import re
import signal
import threading
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from launch import generalization_complexity
from sgjax.families import complexity
from tests.helpers import snapshot

KEY = "sk-a-secret-key"
SIZES = {"tasks": "find_min,sort", "test_size": 4, "probes": 3}
REQUESTS = 2 * (3 + 2 * 4)


def competent(request):
    """Proposes small numbers, always finds the least, and sorts small numbers alone."""
    prompt = request["messages"][-1]["content"]
    if "test inputs" in prompt:
        rng = random.Random(request.get("seed"))
        return "\n".join(str(rng.sample(range(50), 5)) for _ in range(3))
    values = sorted(map(int, re.search("List: (.*)", prompt)[1].split()))
    answer = values[0] if "Find" in prompt else values if values[0] < 100 else values[::-1]
    return f"The answer is {answer}."


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.seen.append(request)
            fault = server.quirk(request) or server.fault(len(server.seen))
        choice = {"message": {"content": competent(request)}, "finish_reason": "stop"}
        status = 200
        body = json.dumps({"choices": [choice]})
        if self.headers["Authorization"] != f"Bearer {KEY}":
            fault = 401
        if fault == "timeout":
            server.closing.wait()
            return
        if isinstance(fault, tuple):
            status = fault[0]
            body = json.dumps({"error": {"message": fault[1]}})
        elif isinstance(fault, int):
            status = fault
            body = json.dumps({"error": {"message": self.headers["Authorization"]}})
        elif fault is not None and fault != "cut":
            body = fault if isinstance(fault, str) else json.dumps(fault)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body) + 9 if fault == "cut" else len(body)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        server.fault = lambda number: None
        server.quirk = lambda request: None
        server.lock = threading.Lock()
        server.closing = threading.Event()
        server.flags = {"endpoint": f"http://127.0.0.1:{server.server_port}/v1", "model": "fake-7B"}
        server.flags |= {"out": "out", "concurrency": 2, **SIZES}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def sweep(server, monkeypatch):
    monkeypatch.setattr(
        "sgjax.analysis.export.figures.save_figure", lambda *_: b""
    )  # It takes seconds.
    return lambda **flags: sgjax.sweep("complexity", **server.flags | flags).iloc[0]


@pytest.mark.slow
def test_a_model_is_probed_scored_and_never_asked_twice(server, capsys):
    flags = [f"--{name}={value}" for name, value in server.flags.items()]
    generalization_complexity.main([*flags, "--dry_run"])
    assert f"Requests: {REQUESTS}, of which {REQUESTS} are" in capsys.readouterr().out
    assert not server.seen
    generalization_complexity.main(flags)
    run = pd.read_csv("out/results.csv").iloc[0]
    assert (run.gap_level1, run.gap_level2, run.critical_level, run.parameters) == (0, 1, 2, 7e9)
    assert {p.stem for p in Path("out/figures").iterdir()} == {"valley", "critical_complexity"}
    assert KEY not in str([snapshot("out"), capsys.readouterr()])
    assert complexity.rescore("out").correct.mean() == 0.75
    assert not complexity.rescore("out", lambda reply, answers_list: None).parsed.any()
    next(Path("out/records").iterdir()).unlink()
    generalization_complexity.main([*flags, "--dry_run"])
    assert "of which 0 are" in capsys.readouterr().out
    generalization_complexity.main(flags)
    assert len(server.seen) == REQUESTS


def test_the_client_retries_429_and_500(server, sweep):
    server.fault = {2: 429, 9: 500, 10: 429}.get
    assert sweep().id_accuracy == 1
    assert len(server.seen) == REQUESTS + 3


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (429, "status 429"),
        (500, "status 500"),
        ("timeout", "Raise --timeout"),
        ("cut", "no whole reply"),
        ("", "no chat completion"),
        ('{"choices": [{"mess', "no chat completion"),
        ({"choices": []}, "no chat completion"),
        ({"choices": [{"message": {"content": None}, "finish_reason": "error"}]}, "'error'"),
        ((400, "This exceeds the context length."), "fit its context"),
    ],
)
def test_a_failed_request_is_never_a_wrong_answer(server, sweep, fault, message):
    server.fault = {10: fault}.get
    with pytest.raises(sgjax.UsageError, match=f"{message}.* requests have no reply") as error:
        sweep(retries=0, timeout=3 if fault == "timeout" else 60)
    assert KEY not in str(error.value)
    assert not list(Path("out").glob("records/*"))
    assert sweep().id_accuracy == 1
    assert len(server.seen) == REQUESTS + 1


def test_a_model_that_says_nothing_or_runs_out_of_tokens_is_wrong_and_reported(server, sweep):
    server.fault = {
        number: {"choices": [{"message": {"content": text}, "finish_reason": ending}]}
        for number, text, ending in ((10, None, "stop"), (11, "Let me", "length"))
    }.get
    run = sweep()
    assert (run.parse_rate, run.truncated_rate) == (14 / 16, 1 / 16)


def completion(ending="stop", **message):
    return {"choices": [{"message": {"content": None, **message}, "finish_reason": ending}]}


def rejecting(*names, said=None):
    def quirk(request):
        roles = [message["role"] for message in request["messages"]]
        wrong = [name for name in names if name in request or name in roles]
        return (400, said or f"Unsupported: {wrong[0]}") if wrong else None

    return quirk


@pytest.mark.parametrize("said", [None, "Bad request"])
@pytest.mark.parametrize(
    "names", [["system"], ["max_tokens"], ["temperature"], ["max_tokens", "temperature", "system"]]
)
def test_a_server_gets_what_it_takes_and_that_is_recorded(server, sweep, names, said):
    server.quirk = rejecting(*names, said=said)
    run = sweep(familiar="uniform")
    assert (run.id_accuracy, run.adapted_rate) == (1, 1)
    for path in Path("out").glob("responses/*/q*"):
        sent = json.loads(path.read_text())["sent"]
        assert sent in server.seen and "helpful assistant" in sent["messages"][0]["content"]
        assert (len(sent["messages"]) == 1) == ("system" in names)
        assert ("temperature" in sent) == ("temperature" not in names)
        assert ("max_completion_tokens" in sent) == ("max_tokens" in names)
    assert len(server.seen) < 16 + 20
    assert "in another form" in Path("out/report.html").read_text()


@pytest.mark.parametrize("said", ["System role not supported", "Turns must alternate"])
@pytest.mark.parametrize("others", [[], ["max_tokens"]])
def test_a_template_may_refuse_the_system_turn_in_any_words(server, sweep, said, others):
    server.quirk = lambda request: (
        (500, said) if request["messages"][0]["role"] == "system" else rejecting(*others)(request)
    )
    run = sweep(familiar="uniform", retries=0)
    assert (run.id_accuracy, run.adapted_rate) == (1, 1)


@pytest.mark.parametrize("failures", [1, 2])
def test_an_outage_at_the_start_changes_no_request(server, sweep, failures):
    server.fault = lambda number: (500, "Loading") if number <= failures else None
    assert sweep(familiar="uniform", retries=0, concurrency=1).adapted_rate == 0


def test_a_server_that_is_down_is_not_offered_every_form(server, sweep):
    server.fault = lambda number: (500, "Down")
    with pytest.raises(sgjax.UsageError, match="status 500"):
        sweep(retries=0, concurrency=1)
    assert len(server.seen) == 6 + 2  # Each probe once, and the first in two more tries.


@pytest.mark.parametrize(
    ("field", "tag", "accuracy"),
    [
        ("content", "<think>", 0),
        ("reasoning_content", "", 0),
        ("reasoning", "", 0),
        ("content", "", 1),
    ],
)
def test_a_truncated_thought_is_no_answer(server, sweep, field, tag, accuracy):
    server.quirk = lambda request: completion("length", **{field: tag + competent(request)})
    run = sweep(familiar="uniform")
    assert (run.id_accuracy, run.parse_rate, run.truncated_rate) == (accuracy, accuracy, 1)
    assert complexity.rescore("out").parsed.mean() == accuracy


def test_only_a_stored_reply_that_may_be_an_untagged_thought_is_asked_again(server, sweep):
    server.fault = {n: completion("length", content="Let me") for n in (1, 2)}.get
    sweep(familiar="uniform")
    replies = {path: json.loads(path.read_text()) for path in Path("out").glob("responses/*/q*")}
    tagged = next(path for path, reply in replies.items() if reply["truncated"])
    for path in replies.keys() - {tagged}:
        del replies[path]["tags_thoughts"]
        path.write_text(json.dumps(replies[path]))
    next(Path("out/records").iterdir()).unlink()
    assert sweep(familiar="uniform").truncated_rate == 1 / 16
    assert len(server.seen) == 16 + 1


def test_a_server_that_takes_nothing_is_not_asked_for_ever(server, sweep):
    server.quirk = rejecting("model")
    with pytest.raises(sgjax.UsageError, match=r"status 400 .*Unsupported: model"):
        sweep()
    assert len(server.seen) <= 20


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: completion(
            content=[
                {"type": "thinking", "thinking": "The answer is 1."},
                {"type": "text", "text": text[:16]},
                {"type": "text", "text": text[16:]},
            ]
        ),
        lambda text: completion(reasoning_content=text),
        lambda text: completion(content=text, reasoning_content="The answer is 1."),
    ],
)
def test_the_text_is_read_wherever_a_server_puts_it(server, sweep, wrap):
    server.quirk = lambda request: wrap(competent(request))
    assert sweep().id_accuracy == 1


@pytest.mark.parametrize(
    "refusal",
    [
        completion(refusal="I will not find 1."),
        completion("content_filter"),
        (400, "content_filter: against the content management policy"),
    ],
)
def test_a_refusal_is_wrong_and_may_explain_a_gap(server, sweep, refusal):
    def refuses_long_numbers(request):
        return (
            refusal if re.search(r"(?s)Find.*\d{4}", request["messages"][-1]["content"]) else None
        )

    server.quirk = refuses_long_numbers
    run = sweep()
    assert (run.gap_level1, run.id_refused_rate, run.ood_refused_rate) == (1, 0, 0.5)
    report = Path("out/report.html").read_text()
    assert "at level 1, 100% of OOD replies" in report and "at level 2, " not in report


@pytest.mark.parametrize(
    "odd", [(400, "Content Exists Risk"), (500, "Parse error"), {"choices": []}]
)
def test_one_request_that_always_fails_blocks_nothing(server, sweep, odd):
    server.quirk = lambda request: (
        odd if len(server.seen) > 9 and request["messages"] == server.seen[9]["messages"] else None
    )
    run = sweep(retries=1, concurrency=1)
    assert (run.refused_rate, run.adapted_rate) == (1 / 16, 0)


def test_a_passing_400_changes_no_request(server, sweep):
    server.fault = {3: (400, "upstream hiccup")}.get
    assert sweep().adapted_rate == 0


def test_a_wrong_key_stops_at_once_and_is_not_shown(server, sweep, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong")
    with pytest.raises(sgjax.UsageError, match="valid key in OPENAI_API_KEY") as error:
        sweep()
    assert "sk-wrong" not in str(error.value)
    assert len(server.seen) <= 2


def test_an_interrupted_run_keeps_its_replies(server, sweep):
    server.fault = lambda number: os.kill(os.getpid(), signal.SIGTERM) if number == 12 else None
    with pytest.raises(KeyboardInterrupt, match="Every reply so far is stored"):
        sweep()
    stored = [json.loads(path.read_text())["sent"] for path in Path("out").glob("responses/*/q*")]
    assert 6 <= len(stored) < REQUESTS
    assert sweep().id_accuracy == 1
    assert all(server.seen.count(request) == 1 for request in stored)


def test_too_few_proposals_are_named(server, sweep):
    with pytest.raises(sgjax.UsageError, match=r"find_min has 9, sort has 9\. Raise --probes"):
        sweep(test_size=10)


def test_a_server_that_does_not_sample_is_named(server, sweep):
    reply = {"message": {"content": "[4, 8, 15, 16]"}, "finish_reason": "stop"}
    server.fault = lambda number: {"choices": [reply]}
    with pytest.raises(sgjax.UsageError, match="the server ignores the temperature"):
        sweep()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"endpoint": "127.0.0.1:8080", "model": "a"}, "is no address"),
        ({"endpoint": "http://me:secret@127.0.0.1/v1", "model": "a"}, "^(?!.*secret).*a password"),
        ({"endpoint": "http://127.0.0.1/v1"}, "needs --model"),
        ({"model": "llama3"}, "add --endpoint"),
        ({"tasks": "lis"}, "only probe tasks"),
    ],
)
def test_a_bad_setting_is_named(flags, message):
    with pytest.raises(sgjax.UsageError, match=message):
        sgjax.plan("complexity", **flags)
