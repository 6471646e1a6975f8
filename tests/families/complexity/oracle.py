"""Every valid answer of an instance, by brute force."""

import itertools

SIZES = {"two": [2], "three": [3], "four": [4], "subset": range(1, 17)}


def subsequences(values, sizes=range(1, 17)):
    return [own for size in sizes for own in itertools.combinations(values, size)]


def blocks(values):
    return {tuple(values[a:b]) for a, b in itertools.combinations(range(len(values) + 1), 2)}


def best(candidates, key):
    top = max(map(key, candidates), default=None)
    return {own for own in candidates if key(own) == top}


def picks(task, instance, sizes=None):
    """One entry for each set of places."""
    meets = {
        "sum": lambda total: total == instance["k"],
        "range": lambda total: instance["a"] < total < instance["b"],
        "ten": lambda total: total % 10 == 0,
    }[task.split("_")[-1]]
    every = subsequences(instance["l"], sizes or SIZES[task.split("_")[0]])
    return [tuple(sorted(own)) for own in every if meets(sum(own))]


def valid_answers(task, instance):
    """Lists as tuples. A pick is given in ascending order alone."""
    values = instance.get("l")
    if "_sum" in task:
        return set(picks(task, instance))
    match task:
        case "find_min":
            return {v for v in values if all(v <= other for other in values)}
        case "find_max":
            return {v for v in values if all(v >= other for other in values)}
        case "find_mode":
            return best(values, values.count)
        case "find_topk":
            k = instance["k"]
            return {
                v for v in values if sum(o > v for o in values) < k <= sum(o >= v for o in values)
            }
        case "sort":
            orders = itertools.permutations(values)
            return {own for own in orders if all(a <= b for a, b in itertools.pairwise(own))}
        case "remove_duplicates":
            return {tuple(v for place, v in enumerate(values) if v not in values[:place])}
        case "tsp":
            distances = instance["D"]
            tours = [(0, *own, 0) for own in itertools.permutations(range(1, len(distances)))]
            return best(
                tours, lambda own: -sum(distances[a][b] for a, b in itertools.pairwise(own))
            )
        case "lis":
            rising = [
                s for s in subsequences(values) if all(a < b for a, b in itertools.pairwise(s))
            ]
            return best(rising, len)
        case "lce":
            every = subsequences(sorted(set(values)))
            return best([own for own in every if own[-1] - own[0] == len(own) - 1], len)
        case "lcs":
            return best(blocks(instance["l1"]) & blocks(instance["l2"]), len)


def is_valid(task, valid, answer):
    if isinstance(answer, list):
        answer = tuple(sorted(answer) if "_sum" in task else answer)
    return answer in valid
