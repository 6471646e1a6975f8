"""What is read from a language model's reply.

Only unfamiliar inputs have four digits, so a misread way of writing numbers would look like a gap.
"""

import json
import re
from collections.abc import Collection, Iterator

from sgjax.families.complexity.problems import PROBLEMS

Number = int | float
Extracted = Number | list[Number]

_STARTS, _ENDS = (rf"[<\[]{slash}(?:think|thinking|thought|reasoning)[>\]]" for slash in ("", "/"))
_THOUGHT = re.compile(rf"{_STARTS}.*?(?:{_ENDS}|\Z)", re.DOTALL)
_UNOPENED_THOUGHT = re.compile(rf"\A.*{_ENDS}", re.DOTALL)  # A template may have opened it.
# Between digits these can only group them: LaTeX's forms, thin spaces, and 1'407 or 1_407.
_SURE_GROUPING = re.compile(
    r"(?<=\d)(?:(?:\\text)?\{,\}|,\\!|\\[,;:]|[\u2009\u202f\u00a0'\u2019_])(?=\d{3}(?!\d))"
)
_STEP_NUMBER = re.compile(r"^ ?(?:\d{1,2}[.)]|[•+]) (?=\S)", re.MULTILINE)
_BULLETS = re.compile(r"(?:^ ?- -?\d[\d,]* ?(?:\n|\Z)){2,}", re.MULTILINE)
_BOXES_IN_A_ROW = re.compile(r"(?<=\d)\}\$?(?:,| and|, and) \$?\\boxed\{(?=\d)")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{((?:[^{}]|\{[^{}]*\})*)\}")
_OPENING, _CLOSING = (
    re.compile(rf"\\{edge}\{{\w*matrix\}}|\\{side}(?:brack|brace)|\\{brace}")
    for edge, side, brace in (("begin", "l", r"\{"), ("end", "r", r"\}"))
)
_BETWEEN = re.compile(r"&|\\\\|->|→|(?<=\d)-(?=\d+-\d)|(?<=-\d)-(?=\d)|\\(?:to|rightarrow)\b")
_MARKUP = re.compile(r"```[a-z]+\n|\\[a-z]+|\\[()\[\],;:! ]|[`*_\"'$\\{}~#]")
_STATEMENTS = "|".join(re.escape(problem.statement.lower()) for problem in PROBLEMS.values())
_LABEL = "(?:next |new )?(?:question|q|problem|task|exercise|example|user|human)"
_NEW_QUESTION = re.compile(
    rf"(?:^|(?<=\.)) ?(?:{_LABEL}(?: ?\d* ?:| \d+ ?$)|{_STATEMENTS})|<\|im start\|>", re.MULTILINE
)

_PLAIN = r"-?\d+(?:\.\d+)?"
_GROUPED = r"-?[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d+)?"
_SPACED = r"-?[1-9]\d{0,2}(?: \d{3})+(?!\d)"
_NUMBER = rf"(?>{_GROUPED}|{_PLAIN})(?!(?:st|nd|rd|th)\b)"
_BRACKETED = r"\[[^\[\]]*\]"
_BARE = rf"{_PLAIN}(?:(?: ?[,;] ?(?:and )?| and | ){_PLAIN})+"
_MARKER = (
    r"(?:answer(?: to [a-z ]{1,20}?)?(?: is| would be| will be| should be)?|<answer>)[\s:=]*+"
    r"(?:the (?:number|list|value) )?"
    r"|final answer(?![\s:=]*(?:is)?[\s:]*[\[(\d-])[^.\[]{0,100}?\b(?:is|are)[\s:]*+"
)
_WEAK_MARKER = r"numbers are[\s:]*+(?=\[)"
_LAST_RESORT = r"\b(?:is|are)[\s:]*+"  # Before a list without square brackets.
_MOST_DIGITS = 15
_DEEPEST = 4


def extract(text: str, answers_list: bool, numbers: Collection[int] = ()) -> Extracted | None:
    """Extracts the answer that a reply ends on: a number or a list of them, or None.

    That is the last one marked, by "answer is" or a box, or else the last anywhere. Thoughts in
    tags are left out, and so is all from a further question of the model's own. A negative or
    fractional number stays so, and is then wrong.

    Args:
        numbers: The input's, if known. They settle whether [1,407] is one number or two.

    Example:
        extract("The answer is [1,407, 3,962].", True)  # [1407, 3962]
    """
    text = _plain(text)
    marked = _found(text, _MARKER, answers_list, numbers)
    if marked and (question := _NEW_QUESTION.search(text, marked[0][0])):
        marked = [(end, value) for end, value in marked if end <= question.start()]
    found = marked or (_found(text, _WEAK_MARKER, True, numbers) if answers_list else [])
    found = found or _found(text, "", answers_list, numbers)
    found = found or _found(text, _LAST_RESORT, answers_list, numbers)
    return found[-1][1] if found else None


def has_answered(text: str, answers_list: bool) -> bool:
    """Checks whether a reply has ended a line on its marked answer, outside its thoughts."""
    text = _plain(text)
    ends = (end for end, _ in _found(text, _MARKER, answers_list, ()))
    return any(re.match(r"[ .!\]]*\n", text[end:]) for end in ends)


def _plain(text: str) -> str:
    """Lowercases and strips thoughts and markup. A box becomes a marker."""
    text = _UNOPENED_THOUGHT.sub("", _THOUGHT.sub("", text.lower())).replace("−", "-")
    text = _BOXES_IN_A_ROW.sub(", ", _SURE_GROUPING.sub("", text))
    text = _BETWEEN.sub(", ", _CLOSING.sub("]", _OPENING.sub("[", text)))
    text = _BOX.sub(lambda box: f" answer: {box[1] if '[' in box[1] else f'[{box[1]}]'} ", text)
    text = _STEP_NUMBER.sub("- ", re.sub(r"[^\S\n]+", " ", _MARKUP.sub(" ", text)))
    return _BULLETS.sub(lambda lines: f"[{', '.join(lines[0].split()[1::2])}]\n", text)


def _found(
    text: str, marker: str, answers_list: bool, numbers: Collection[int]
) -> list[tuple[int, Extracted]]:
    """Finds each answer after the marker, and its end. Unmarked, only plain forms count."""
    if answers_list:
        pattern = rf"{_BRACKETED}|\([^()]*\)|{_BARE}" if marker else _BRACKETED
    else:
        unmarked = rf"(?<=is ){_SPACED}|(?<![\d.]){_NUMBER}"
        pattern = rf"\[? ?(?:{_SPACED}|{_NUMBER})" if marker else unmarked
    read = (
        (match.end(), _list(match[1], numbers) if answers_list else _number(match[1]))
        for match in re.finditer(f"(?:{marker})({pattern})", text, re.ASCII)
    )
    return [(end, value) for end, value in read if value is not None]


def _number(text: str) -> Number:
    value = float(re.sub(r"[\[, ]", "", text))
    return int(value) if value.is_integer() and abs(value) < 10**_MOST_DIGITS else value


def _list(text: str, numbers: Collection[int]) -> list[Number] | None:
    """Parses a list. A comma groups digits only where something else separates the items."""
    text = " ".join(text.strip("[]() \n").split())
    items = re.split(r" ?(?:,? and |, | ,|;) ?", text)
    if len(items) == 1 or not all(re.fullmatch(f"{_SPACED}|[^ ]+", item) for item in items):
        items = " ".join(items).split()
    parted = [part for item in items for part in _parts(item, len(items) > 1)]
    if not parted or not all(re.fullmatch(_PLAIN, part, re.ASCII) for part in parted):
        return None
    readings = [parted, re.findall(rf"\d[, ]\d{{3}}(?!\d)|{_PLAIN}", text)]
    readings += [[text]] if re.fullmatch(f"{_GROUPED}|{_SPACED}", text) else []
    values = [list(map(_number, reading)) for reading in readings]
    return next((reading for reading in values if {*reading} <= {*numbers}), values[0])


def _parts(item: str, among_others: bool) -> list[str]:
    if among_others and re.fullmatch(f"{_GROUPED}|{_SPACED}", item, re.ASCII):
        return [re.sub("[, ]", "", item)]
    return [part for part in item.split(",") if part]


def bracketed(reply: str) -> Iterator[object]:
    """Yields each outermost closed bracket that is JSON, also from a truncated reply."""
    opened: list[int] = []
    spans: list[tuple[int, int, int]] = []  # Start, end and depth.
    for mark in re.finditer(r"[\[\]]", reply):
        if mark[0] == "[":
            opened.append(mark.start())
        elif opened:
            start = opened.pop()
            depth = 1
            while spans and spans[-1][0] > start:
                depth = max(depth, spans.pop()[2] + 1)
            spans.append((start, mark.end(), depth))
    for start, end, depth in spans:
        try:
            if depth <= _DEEPEST:
                yield json.loads(reply[start:end])
        except (ValueError, RecursionError):
            continue
