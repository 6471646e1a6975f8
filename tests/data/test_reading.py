import contextlib
import csv
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sgjax import UsageError
from sgjax.data.readers import lines, pairs
from sgjax.data.readers.columns import Columns
from tests.helpers import reference_file

ROWS = [
    ("jump twice", "JUMP JUMP"),
    ("NA", "null"),
    ("007 Jump", "a , b ; c"),
    ('say "hi" twice', "1.50 é"),
    ("jump twice", "JUMP JUMP"),
]
in_scratch = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(name, content, **columns):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    found = pairs.read_pairs(Path(name), Columns(**columns))
    return [(found.text(found.source, i), found.text(found.target, i)) for i in range(len(found))]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


HEADED = [("source", "target"), *ROWS]
CLEAN = {
    "scan.txt": "".join(f"IN: {s} OUT: {t}\n" for s, t in ROWS),
    "raw.tsv": "".join(f"{s}\t{t}\n" for s, t in ROWS),
    "tabs.txt": "".join(f"{s}\t{t}\n" for s, t in ROWS),
    "excel.tsv": table(HEADED, delimiter="\t"),
    "comma.csv": table(HEADED),
    "bare.csv": table(ROWS),
    "semicolon.csv": table(HEADED, delimiter=";"),
    "quoted.csv": table(HEADED, quoting=csv.QUOTE_ALL),
    "spaced.csv": table(HEADED, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "pandas.csv": table([("", " Output", "INPUT "), *((i, t, s) for i, (s, t) in enumerate(ROWS))]),
    "lines.jsonl": "".join(json.dumps({"Target": t, "Source": s}) + "\n" for s, t in ROWS),
    "lists.jsonl": "".join(json.dumps([s.split(), t.split()]) + "\n" for s, t in ROWS),
}
AS_SAVED = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n \n" + text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no last newline": lambda text: text.rstrip(),
}


@pytest.mark.parametrize("name", CLEAN)
def test_files_as_people_save_them_give_the_same_examples(name):
    for how, change in AS_SAVED.items():
        assert read(name, change(CLEAN[name])) == ROWS, how


@pytest.mark.parametrize("title", ["My data", "My data, second try", "My data;;", "sep=;"])
@pytest.mark.parametrize(
    "name", ["scan.txt", "excel.tsv", "comma.csv", "semicolon.csv", "lines.jsonl"]
)
def test_a_title_is_left_out(name, title):
    assert read(name, f"{title}\n\n{CLEAN[name]}") == ROWS


def test_a_spreadsheets_empty_cells_and_a_repeated_header_are_left_out():
    assert read("a.csv", CLEAN["comma.csv"].replace("\n", ",,\n") + ",,,\n") == ROWS
    assert read("a.csv", ("\ufeff" + CLEAN["comma.csv"]) * 2) == ROWS * 2
    assert read("a.jsonl", '["input", "output"]\n' + CLEAN["lists.jsonl"]) == ROWS


def test_numbers_in_json_stay_as_written():
    assert read("a.jsonl", '{"input": 1.50, "output": 7}') == [("1.50", "7")]


def test_columns_go_by_name_or_position():
    text = "id,English,Logical Form,kind\n1,a b,A B,=x\n2,b,B,\n"
    expected = [("a b", "A B"), ("b", "B")]
    assert read("a.csv", text, source="english", target="2") == expected
    assert read("a.csv", text, source="1", target="2", header=True) == expected
    found = pairs.read_pairs(Path("a.csv"), Columns("English", "logical form", "KIND"))
    assert found.categories.tolist() == ["=x", "(none)"]
    assert read("a.csv", "en,fr\na b,A B\nb,B\n", header=False) == [("en", "fr"), *expected]


@pytest.mark.parametrize(
    ("name", "content", "columns", "message"),
    [
        ("a.txt", "IN: a OUT: A\nIN: b\n", {}, "line 2: 'IN: b' is not one pair"),
        ("a.txt", "IN: a OUT: A\nIN: b OUT:\n", {}, "line 2: its output is empty"),
        ("a.txt", "IN: a OUT: AIN: b OUT: B\n", {}, "line 1: .* is not one pair"),
        ("a.txt", "IN: a OUT: A\n", {"category": "2"}, "line 1: .*from 0 to 1"),
        ("a.txt", "just some\nplain text\n", {}, "line 1: 'just some' is no pair"),
        ("a.tsv", "My data\na b\tA\nb\tB\n", {}, "line 1: .*if it is a title"),
        ("a.tsv", "a\tA\n", {"source": "text"}, "line 1: no header names --source_column=text"),
        ("a.tsv", "a\tA\n", {"source": "1", "target": "1"}, "line 1: .*a column of its own"),
        ("a.tsv", "a\tA\nb\té\n".encode("latin-1"), {}, "is not UTF-8"),
        ("a.tsv", "a\tA\n".encode("utf-16"), {}, "is not UTF-8"),
        ("a.csv", "source,target\na,A\nb,B,C\n", {}, "line 3: .*Put quotes"),
        ("a.csv", 'source,target\na,A\n"b,B\nc,C\n', {}, "line 3: its quotes do not pair up"),
        ("a.csv", "en,fr\na b,A B\nb,B\n", {}, "line 1: 'en,fr' may be a header"),
        ("a.csv", "id,input_ids,labels\n1,a b,A B\n", {}, "line 1: .* may be a header"),
        ("a.tsv", "n\tInput (en)\tgold-fr\n1\ta\tA\n", {}, "line 1: .* may be a header"),
        ("a.csv", "Export, 2024-05-01\na b,A B\nb,B\n", {}, "line 1: .* may be a header"),
        ("a.csv", "a;b,c\n" * 9 + "a;b,c;note\n", {}, "line 1: both commas and semicolons"),
        ("a.txt", "IN: a OUT: A\tkind\n", {}, "line 1: .* is not one pair"),
        ("a.jsonl", '{"lf": "A", "nl": "a"}', {}, "line 1: .*Choose with --source_column"),
        ("a.csv", "a;b,c\nd;e,f\n", {}, "line 1: both commas and semicolons"),
        ("a.csv", "id,en,fr\n1,a,A\n", {"source": "en"}, "line 1: .*Choose with --target_column"),
        ("a.csv", "source,target\n", {}, "holds no example"),
        ("a.csv", "\n", {}, "holds no example"),
        ("a.jsonl", '{"in": "a", "out": "A"}\n{"in": "b", "out": null}', {}, "line 2: 'out' is"),
        ("a.jsonl", '{"in": "a", "out": "\\ud800"}', {}, "line 1: its output has half"),
        ("a.jsonl", '[\n{"in": "a", "out": "A"}\n]', {}, "line 1: .*one object on each line"),
        ("a.jsonl", "[" * 50_000, {}, "line 1: .*nests too deeply"),
        ("a.tsv", "a " * 8193 + "\tA", {}, "line 1: .*limit of 8,192 words"),
        ("a.tsv", "a" * 1_200_000, {}, "line 1: .*1,000,000 characters"),
        ("a.tsv", "".join(f"{i}\t{i}\n" for i in range(50_001)), {}, "line 50001: .*50,000"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_file_and_line(name, content, columns, message):
    with pytest.raises(UsageError, match=f"^{re.escape(name)}.*{message}"):
        read(name, content, **columns)


def test_a_file_past_the_limit_is_refused_unread():
    with Path("huge.txt").open("wb") as file:
        file.truncate(lines.MOST_BYTES + 1)
    with pytest.raises(UsageError, match="the limit is 512 MiB"):
        pairs.read_pairs(Path("huge.txt"), Columns())


sentences = st.lists(st.text("aB0é\"',;=\\{", min_size=1, max_size=3), min_size=1, max_size=3)


@in_scratch
@given(st.lists(st.tuples(*[sentences.map(" ".join)] * 2), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_saves_is_read_back(rows, delimiter):
    assert read("a.csv", table([("input", "output"), *rows], delimiter=delimiter)) == rows


pieces = st.sampled_from([*'\n\n\t,;" {}[]:a1\0', "IN: ", " OUT: ", "source", "target", '"in"'])


@in_scratch
@given(st.lists(pieces).map("".join), st.sampled_from(["txt", "tsv", "csv", "jsonl"]), st.data())
def test_any_text_gives_examples_or_a_message(text, suffix, data):
    asked = st.sampled_from([None, "0", "2", "source"])
    columns = {name: data.draw(asked) for name in ("source", "category")}
    with contextlib.suppress(UsageError):
        assert any(target for _, target in read(f"a.{suffix}", text, **columns))


def test_the_real_files_equal_a_plain_split():
    cogs = reference_file("pairs/cogs/dev.tsv").read_text()
    rows = [tuple(line.split("\t")[:2]) for line in cogs.splitlines()]
    assert read("dev.tsv", cogs) == read("dev.txt", cogs) == rows
    assert read("dev.csv", table(rows, delimiter=";")) == read("dev.csv", table(rows)) == rows
    scan = reference_file("pairs/scan/tasks_test_simple.txt").read_text()
    assert read("a.txt", scan) == [tuple(line[4:].split(" OUT: ")) for line in scan.splitlines()]
