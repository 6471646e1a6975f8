import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgjax.families.complexity import extract, replies, scoring, verify
from sgjax.families.complexity.corpus import Instances
from sgjax.families.complexity.problems import PROBLEMS


@pytest.mark.parametrize(
    ("reply", "answers_list", "expected"),
    [
        ("The answer is 3. No: the answer is **1,234**, out of 5.", False, 1234),
        ("Answer: -5", False, -5),
        ("The answer is 7.9", False, 7.9),
        ("The answer is: $\\boxed{42}$. That took 3 steps.", False, 42),
        ("So 3 < 8, and it must be 8.", False, 8),
        ("I cannot say.", False, None),
        ("The answer is ```[12,345, 6]``` and not [1]", True, [12345, 6]),
        ("The numbers are [1 2 3], as in [x, y, z]. [9]", True, [1, 2, 3]),
        ("[4, 5] so the answer is [x, y, z]", True, [4, 5]),
        ("The smallest is $\\boxed{17}$, which stands in place 4.", False, 17),
        ("<think>So the answer is 31. But 12 is lower.</think>\n**Final Answer:** 12", False, 12),
        ("The answer is 31, I thought.\nFinal answer: the smallest one is 12 of 5.", False, 12),
        ("The answer is 12. This answer is right since 3 < 5.", False, 12),
        ("<think>The answer is 31, or", False, None),
        ("The answer is 31?</think>I cannot say.", False, None),
        ("The answer is $\\boxed{7{,}316}$.", False, 7316),
        ("The answer is the 2nd largest, 17, and not the 3rd.", False, 17),
        ("The answer is [1,407, 3,962, 8,150].", True, [1407, 3962, 8150]),
        ("The answer is [12,345,678].", True, [12, 345, 678]),
        ("The answer is 10 because of [3, 7].", True, [3, 7]),
        ("The answer is 23.\n\nQuestion: Find it.\nList: 5 61 9\nThe answer is 61.", False, 23),
        ("Answer: 23\nFind the largest number in the list.\nList: 5 61\nAnswer: 61", False, 23),
        ("Question: which?\nThe answer is 9. Wait.\nList: 5 61 9\nThe answer is 5.", False, 5),
        ("To find the answer:\n\n1. Sort it.\n2. Take one.\n\nThe smallest is 1 407.", False, 1407),
        ("**Final Answer**\nThe number that occurs 3 times is 1407.", False, 1407),
        ("The answer is the number 1\\text{,}407, which occurs 3 times.", False, 1407),
        ("[THINK]answer is 31[/THINK] The smallest is 12", False, 12),
        ("The answer is 23.\n### Question 2\n<think>Hm.</think>The answer is 61.", False, 23),
        ("The answer is 23. Question: and now? The answer is 61.", False, 23),
        ("Given numbers: 81, 14\nThe sorted list is **[14, 81]**.", True, [14, 81]),
        ("\\boxed{1407} and \\boxed{3962}", True, [1407, 3962]),
        ("The answer is:\n1. 1,407\n2. 3,962", True, [1407, 3962]),
        ("The answer is:\n```python\n[1, 2]\n```\nnot [3]", True, [1, 2]),
        ("The answer is 0-2-1-3-0", True, [0, 2, 1, 3, 0]),
        ("The sorted list is: 1407, 3962.", True, [1407, 3962]),
        ("The answer is [1, 2", True, None),
        ("The answer is 1, 2, and 30.", True, [1, 2, 30]),
    ],
)
def test_extraction(reply, answers_list, expected):
    assert extract(reply, answers_list) == expected


PIECES = ["[", "]", ",", " ", "-", ".", "0", "12", "9" * 5000, "٣", "answer is", "[" * 2000, "NaN"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join))
def test_any_reply_can_be_read_and_marked(reply):
    for task in ("find_min", "two_sum"):
        problem = PROBLEMS[task]
        instance = {"l": [5, 7], "k": 12}
        answer = extract(reply, problem.answers_list)
        assert scoring.marked(problem, "id", instance, answer)["correct"] == verify(
            task, instance, answer
        )
    assert all(isinstance(value, list) for value in replies.bracketed(reply))


GROUPINGS = ["", ",", "{,}", ",\\!", "\\,", "\u202f", "\u00a0", "'", "_", " "]
LISTS = [
    *(("[", between, "]") for between in (", ", ",", " ", "; ", ",\n  ", " , ")),
    ("(", ", ", ")"),
    ("\\left[", ",\\ ", "\\right]"),
    ("\\{", ", ", "\\}"),
    ("\\begin{bmatrix}", " & ", "\\end{bmatrix}"),
    ("[", " -> ", "]"),
    ("['", "', '", "']"),
]
FRAMES = [
    "The answer is ANSWER.",
    "We saw [3, 4] and 5.\nThe answer is: **ANSWER**",
    "So $\\boxed{ANSWER}$, which took 2 steps, as in [1, 2].",
    "<think>The answer is [1, 2]. The answer is 3.</think>\n**Final Answer:**\n\\[ ANSWER \\]",
    "The answer is [0, 0]. The answer is 0. No.\nFinal answer: `ANSWER`",
    "The answer is ANSWER\n\nQuestion: And of 5 61?\nThe answer is 61. The answer is [5, 61].",
    "<answer>ANSWER</answer> 7 [7]",
]


@settings(max_examples=600)
@given(*map(st.sampled_from, (list(PROBLEMS.values()), GROUPINGS, LISTS, FRAMES)))
def test_a_perfect_model_scores_1_on_both_splits_however_it_writes(problem, grouping, form, frame):
    opening, between, closing = form
    if grouping == " " and between in (" ", ","):  # Nothing could tell those items apart.
        between = ", "
    for pair in Instances(tuple(PROBLEMS), 0, 0, 3, "four_digit").test(problem).pairs:
        for instance, answer, *_ in pair:
            numbers = answer if problem.answers_list else [answer]
            text = between.join(f"{number:,}".replace(",", grouping) for number in numbers)
            text = opening + text + closing if problem.answers_list else text
            known = instance.get("l") or instance.get("l1") or ()
            assert extract(frame.replace("ANSWER", text), problem.answers_list, known) == answer


@pytest.mark.parametrize(
    ("text", "finished"),
    [
        ("The answer is 12", False),
        ("The answer is 12.\n", True),
        ("The answer is 12 plus\n", False),
        ("<think>The answer is 12.\n", False),
        ("The answer is:\n", False),
    ],
)
def test_a_reply_is_finished_once_a_line_ends_on_its_answer(text, finished):
    assert replies.has_answered(text, False) == finished
