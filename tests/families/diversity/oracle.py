"""CLEVR's functions in plain Python, over its own records."""

DIRECTIONS = {
    "right": (0.6563, 0.7545),
    "left": (-0.6563, -0.7545),
    "behind": (-0.7545, 0.6563),
    "front": (0.7545, -0.6563),
}


def separation(a, b, direction):
    ax, ay, _ = a["3d_coords"]
    bx, by, _ = b["3d_coords"]
    x, y = DIRECTIONS[direction]
    return (bx - ax) * x + (by - ay) * y


def answer(program, scene):
    """Raises ValueError where `unique` gets no sole object."""
    objects = scene["objects"]
    results = []
    everything = set(range(len(objects)))
    for node in program:
        name, _, kind = node["function"].partition("_")
        a, b, *_ = [*(results[index] for index in node["inputs"]), None, None]
        (literal,) = node["value_inputs"] or [None]
        match name:
            case "scene":
                result = everything
            case "filter":
                result = {i for i in a if objects[i][kind] == literal}
            case "unique":
                (result,) = a
            case "relate":
                result = {
                    i for i in everything if separation(objects[a], objects[i], literal) > 0.2
                }
            case "same":
                result = {i for i in everything - {a} if objects[i][kind] == objects[a][kind]}
            case "union":
                result = a | b
            case "intersect":
                result = a & b
            case "count":
                result = len(a)
            case "exist":
                result = bool(a)
            case "query":
                result = objects[a][kind]
            case "equal":
                result = a == b
            case "less":
                result = a < b
            case "greater":
                result = a > b
        results.append(result)
    return ("no", "yes")[result] if isinstance(result, bool) else str(result)


def shows(scene, pair):
    kinds = ("size", "color", "material", "shape")
    return any(set(pair) <= {thing[kind] for kind in kinds} for thing in scene["objects"])


def mentions(program, pair):
    for node in program:
        values = set()
        while node["function"].startswith("filter"):
            values.update(node["value_inputs"])
            node = program[node["inputs"][0]]
        if set(pair) <= values:
            return True
    return False
