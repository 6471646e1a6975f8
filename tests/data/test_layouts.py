"""The layouts in which benchmarks come, and the files that could be read in two ways."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from sgjax.data.readers import lines
from tests.data.test_reading import AS_SAVED, ROWS
from tests.helpers import reference_file

FRAME = pd.DataFrame(ROWS, columns=["input", "output"])
RECORDS = FRAME.to_dict("records")
SIDES = ["".join(f"{row[side]}\n" for row in ROWS) for side in range(2)]
LAYOUTS = {
    **{
        f"{source} and {target}": {source: SIDES[0], target: SIDES[1]}
        for source, target in (
            ("a.src", "a.tgt"),
            ("a.src", "a.trg"),
            ("A.SRC", "A.TGT"),
            ("src-a.txt", "tgt-a.txt"),
            ("a.source.gz", "a.target.gz"),
            ("a.en", "a.zh"),
        )
    },
    "array": {"a.json": json.dumps(RECORDS, indent=2)},
    "array on a line": {"a.json": json.dumps(RECORDS)},
    "array of lists": {"a.json": json.dumps(ROWS)},
    "wrapped": {"a.json": json.dumps({"version": "1", "data": RECORDS})},
    "beside tags": {"a.json": json.dumps({"tags": ["a"], "by": [{"id": 1}], "data": RECORDS})},
    "objects in a row": {"a.json": "\n".join(json.dumps(one, indent=1) for one in RECORDS)},
    "lists": {"a.json": json.dumps(FRAME.to_dict("list"))},
    **{how: {"a.json": FRAME.to_json(orient=how)} for how in ("columns", "index", "split")},
    "bars": {"a.txt": "".join(f"{source} ||| {target}\n" for source, target in ROWS)},
    "gzip": {"a.csv.gz": FRAME.to_csv(index=False)},
    "lines in gzip": {"a.jsonl.gz": FRAME.to_json(orient="records", lines=True)},
}


def read(files, **flags):
    for name, text in files.items():
        Path(name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(text.encode()))
    found = sgjax.read_pairs(next(iter(files)), **flags)
    assert list(found) == ["source", "target"]
    return list(found.itertuples(index=False, name=None))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_pairs_however_it_is_saved(layout):
    for how, change in AS_SAVED.items():
        assert read({name: change(text) for name, text in LAYOUTS[layout].items()}) == ROWS, how


def test_either_of_two_parallel_files_finds_the_other():
    assert read({"a.tgt": SIDES[1], "a.src": SIDES[0] + "\n"}) == ROWS
    assert read({"a.src": SIDES[0]}, source_column="tgt") == [row[::-1] for row in ROWS]
    three = {"a.en": SIDES[0], "a.de": SIDES[0], "a.fr": SIDES[1]}
    assert read(three, target_column="fr") == ROWS
    with pytest.raises(sgjax.UsageError, match=r"de, fr\. Choose with --target_column"):
        read(three)


def test_parquet_with_nested_fields_and_numbers():
    pytest.importorskip("pyarrow", reason="needs the parquet extra")
    pd.DataFrame({"n": range(len(ROWS)), "translation": RECORDS}).to_parquet("a.parquet")
    named = {"source_column": "translation.input", "target_column": "translation.output"}
    assert sgjax.read_pairs("a.parquet", **named).to_numpy().tolist() == list(map(list, ROWS))
    assert (
        sgjax.read_pairs("a.parquet", source_column=0, target_column="translation.input").source[2]
        == "2"
    )
    with pytest.raises(sgjax.UsageError, match="no whole Parquet file"):
        read({"b.parquet": "PAR1"})


def jsonl(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def answers(*outputs):
    return jsonl(*({"question": f"q{n}", "answer": output} for n, output in enumerate(outputs)))


def chat(*turns):
    roles = ["user", "assistant"] * len(turns)
    return {"messages": [{"role": r, "content": t} for r, t in zip(roles, turns, strict=False)]}


NESTED = '{"translation": {"aa": "red cup", "bb": "mok ril"}}\n'


@pytest.mark.parametrize(
    ("name", "text", "flags", "expected"),
    [
        (
            "a.jsonl",
            NESTED,
            {"source_column": "translation.aa", "target_column": "translation.bb"},
            [("red cup", "mok ril")],
        ),
        ("a.jsonl", '{"in": ["a", "b"], "out": ["B", "A"]}', {}, [("a b", "B A")]),
        ("a.jsonl", answers(["B", "A", "A"], []), {}, [("q0", "B A A"), ("q1", "")]),
        (
            "a.jsonl",
            answers(["no", "nope"], "x", ["a b", "b a", "a b"]),
            {},
            [("q0", "no"), ("q0", "nope"), ("q1", "x"), ("q2", "a b"), ("q2", "b a")],
        ),
        ("a.jsonl", answers([["a"], ["b", "c"]]), {}, [("q0", "a"), ("q0", "b c")]),
        ("a.jsonl", jsonl(chat("nod twice", "NOD NOD")), {}, [("nod twice", "NOD NOD")]),
        (
            "a.jsonl",
            jsonl(chat("a", "A"), {"messages": [{"role": "system"}, *chat("b", "B")["messages"]]}),
            {},
            [("a", "A"), ("b", "B")],
        ),
        ("a.tsv", "e\u0301\t\xe9 a\n", {"characters": True}, [("\xe9", "\xe9 ▁ a")]),
        ("a.tsv", "re\u0301p\tr\xe9p\n", {}, [("r\xe9p", "r\xe9p")]),
        ("a.tsv", "0\tjump\tJUMP\n", {"source_column": 1, "target_column": 2}, [("jump", "JUMP")]),
        ("a.tsv", "7\tseven\n8\teight\n", {}, [("7", "seven"), ("8", "eight")]),
        ("a.csv", "0,1\n1,2\n", {}, [("0", "1"), ("1", "2")]),
        ("a.csv", "0,1\njump,JUMP\n", {"header": True}, [("jump", "JUMP")]),
        ("a.tsv", "up\tdown\nin\tout\n", {"header": False}, [("up", "down"), ("in", "out")]),
        ("a.csv", "Data,v2\nin,out\na,A\n", {"header": True}, [("a", "A")]),
        (
            "a.jsonl",
            '{"a": "x", "m": {"k": 1}, "b": "y"}',
            {"source_column": 0, "target_column": 2},
            [("x", "y")],
        ),
        ("a.jsonl", '{"source": "a", "target": "b", "spans": [[0, 1], [1, 2]]}', {}, [("a", "b")]),
        ("a.csv", "( [,] )\n[ (,) ]\n", {}, [("( [", "] )"), ("[ (", ") ]")]),
        ("a.txt", "c0 ||| f ( c0 , x )\n" * 3, {}, [("c0", "f ( c0 , x )")] * 3),
        ("a.csv", 'input,output\n""" , "" is a comma",X\n', {}, [('" , " is a comma', "X")]),
        ("a.csv", "jump , JUMP\nwalk , WALK\n", {}, [("jump", "JUMP"), ("walk", "WALK")]),
        ("a.txt", "in: hop out: HOP\nIN: b OUT: B\n", {}, [("hop", "HOP"), ("b", "B")]),
        (
            "a.txt",
            "jump twice ||| JUMP JUMP\nb ||| B\n",
            {},
            [("jump twice", "JUMP JUMP"), ("b", "B")],
        ),
        ("a.src", "a b\tB A\n", {}, [("a b", "B A")]),
        (
            "a.tsv",
            "go on\twent\tV;PST\n",
            {"source_column": [0, 2], "characters": True},
            [("g o ▁ o n <sep> V ; P S T", "w e n t")],
        ),
        ("a.csv", "p,h,y\na,b c,no\n", {"source_column": "P+h"}, [("a <sep> b c", "no")]),
    ],
)
def test_what_can_be_read_in_one_way_is_read(name, text, flags, expected):
    assert read({name: text}, **flags) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.src": "append A0 B , C D\n" * 3}, r"a.src has no \.tgt file"),
        ({"a.txt": "append A0 B , C D\n" * 3}, "commas may be part of the text"),
        ({"a.txt": "hi, you => ciao\nno, me => io\n"}, "commas may be part of the text"),
        ({"a.csv": "who ran,run ( x , y )\nwho sat,sit ( x , y )\n"}, "quotes around each"),
        ({"a.csv": "who ran,run(x,y)\nwho sat,sit(x,y)\n"}, "quotes around each"),
        ({"a.src": "a\nb\n", "a.tgt": "A\n"}, "a.tgt, line 2: it has ended"),
        ({"a.src": "a\n\nc\n", "a.tgt": "A\nC\n"}, "a.tgt, line 3: it has ended"),
        ({"a.tsv": "input\toutput\n\tA\n\tB\n"}, "one side is empty throughout"),
        ({"a.jsonl": jsonl({"out": "A", "n": 1}, {"in": "b", "out": "B"})}, "1: 'in' is missing"),
        ({"a.jsonl": jsonl({"question": "a", "id": 1})}, "Choose with --target_column"),
        ({"a.jsonl": jsonl(["A", 1], ["b", "B", 1])}, "line 2: its list has 3 items"),
        ({"a.jsonl": jsonl(chat("a", "A"), chat("a", "A", "b", "B"))}, "2: .*several turns"),
        ({"a.jsonl": answers(["to", "New York"], ["go", "home"])}, "line 1: .*or several accepted"),
        ({"a.jsonl": answers("yes", ["no", "nope"])}, "line 2: .*or several accepted"),
        ({"a.jsonl": answers(["a b", "c d"], [])}, "line 2: its output is empty"),
        ({"a.jsonl": jsonl({"in": ["a b", "c"], "out": ["A B", "C D"]})}, "or several accepted"),
        ({"a.tsv": "0\tjump\tJUMP\n1\twalk\tWALK\n"}, "the input or an id. Give --source_column"),
        ({"a.tsv": "q7\tjump\tJUMP\nq3\twalk\tWALK\n"}, "the input or an id"),
        ({"a.csv": "0,1\njump,JUMP\nwalk,WALK\n"}, "may be a header.*--header"),
        ({"a.csv": ",0,1\n0,jump,JUMP\n"}, "may be a header.*--header"),
        ({"a.tsv": "up\tdown\nhot\tcold\nin\tout\nold\tnew\n"}, "line 3: .*--header=false"),
        ({"a.txt": "in: a\nIN: b OUT: B\n"}, "line 1: .*is not one pair"),
        ({"a.tsv": "input\toutput\njump\tJUMP\nrest\t\n"}, "line 3: its output is empty"),
        ({"a.jsonl": NESTED}, "'translation.aa', 'translation.bb'. Choose with --source_column"),
        ({"a.json": '{"input": ["a", "b"], "output": ["A"]}'}, "'input' has 2, 'output' has 1"),
        ({"a.json": json.dumps({"train": RECORDS, "test": RECORDS})}, "each split a file"),
        ({"a.json": '[\n{"in": "a", "out": "A"},\n]'}, "line 3: this is not JSON"),
        ({"a.json": '[{"in": "a", "out": "A"}, {"in": "b"}]'}, "example 2: 'out' is missing"),
        ({"a.tsv": "up\tdown\ngo left\tgo right\n\nin\tout\na\tb\n"}, "under a title"),
        ({"a.en": "when he ran, she sat\n"}, "has no parallel file"),
        ({"a.csv": "0,1\n1 + 2,3\n"}, "may be a header"),
        ({"a.csv": "what is c0 ||| ans c0, x\n"}, "part of the text"),
        ({"a.csv": "input,output,kind\nwho ran,run ( x , y )\n"}, "part of the text"),
        ({"a.tsv": "a3f9c1\tjump\tJ\ntrain.2\twalk\tW\n"}, "the input or an id"),
        ({"a.tsv": 'input\toutput\tkind\na\t"A\nB"\tx\n'}, "line 2: a cell spans lines"),
        ({"a.json": "[]"}, "holds no example"),
        ({"a.xlsx": "PK"}, "a workbook. Save the sheet as CSV"),
    ],
)
def test_what_could_be_misread_is_refused_by_its_cause(files, message):
    with pytest.raises(sgjax.UsageError, match=message):
        read(files)


def test_a_broken_or_swelling_gzip_file_is_refused(monkeypatch):
    Path("cut.tsv.gz").write_bytes(gzip.compress(b"a\tA\n" * 99)[:-9])
    with pytest.raises(sgjax.UsageError, match="no whole gzip file"):
        sgjax.read_pairs("cut.tsv.gz")
    monkeypatch.setattr(lines, "MOST_BYTES", 1000)
    with pytest.raises(sgjax.UsageError, match="once unpacked"):
        read({"a.tsv.gz": "a\tA\n" * 999})


def test_an_unused_column_is_named_where_equal_inputs_have_different_outputs(caplog):
    tagged = {"a.tsv": "blim\tblima\tV;PRS\nblim\tblimot\tV;PST\n"}
    read(tagged, source_column="0+2")
    assert not caplog.text
    read(tagged)
    assert "different outputs in column 1, such as 'blima', and column 2 is unused" in caplog.text
    assert "0+2" not in caplog.text  # Column 2 may as well be the answer.


@pytest.mark.parametrize(
    "files",
    [
        {"a.src": "a a\n\na\n\n", "a.tgt": "yes\nyes\nno\n"},
        {"a.tsv": "a a\tyes\n\tyes\na\tno\n"},
        {"a.txt": "IN: a a OUT: yes\nIN: OUT: yes\nIN: a OUT: no\n"},
        {"a.jsonl": jsonl(["a a", "yes"], ["", "yes"], ["a", "no"])},
    ],
    ids=lambda files: next(iter(files)),
)
def test_the_empty_string_is_an_input(files, caplog):
    assert read(files) == [("a a", "yes"), ("", "yes"), ("a", "no")]
    assert "line 2: an empty side is read as the empty string" in caplog.text


def test_a_field_that_is_named_for_several_answers_is_not_joined_into_one():
    with pytest.raises(sgjax.UsageError, match="or several accepted answers"):
        read({"a.jsonl": jsonl({"in": "a", "answers": ["4", "four"]})}, target_column="answers")


def test_the_real_files_equal_a_plain_split():
    source, target = (reference_file(f"pairs/pcfg/dev.{side}") for side in ("src", "tgt"))
    found = sgjax.read_pairs(target)
    assert found.source.tolist() == source.read_text().splitlines()
    assert found.target.tolist() == target.read_text().splitlines()
    recogs = reference_file("pairs/recogs/dev.tsv")
    rows = [line.split("\t")[:2] for line in recogs.read_text().splitlines()]
    assert sgjax.read_pairs(recogs).to_numpy().tolist() == rows
