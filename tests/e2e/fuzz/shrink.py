"""Makes a case smaller while it keeps its fault, and writes it as a file."""

from .cases import generate
from .judge import judge, signature


def shrink(tools, seed, case, reason, attempts=120):
    """The smallest case found that still gives `reason`, as a failure or for going to the CPU, and its own wording."""

    def lower(changes):
        nonlocal case, reason, attempts
        smaller = generate(seed, case.number, case.choices | changes)
        if (smaller.text(), smaller.flags) == (case.text(), case.flags) or not attempts:
            return False
        attempts -= 1
        [verdict] = judge(tools, [smaller], confirm=False)
        same = [own for own in verdict.reasons if signature(own) == signature(reason)]
        if same:
            case, reason = smaller, same[0]
        return bool(same)

    def simplify(keys):
        """Most decisions do not matter, so many are undone at once."""
        keys = [key for key in keys if case.choices.get(key)]
        if keys and not lower(dict.fromkeys(keys, 0)) and len(keys) > 1:
            simplify(keys[: len(keys) // 2])
            simplify(keys[len(keys) // 2 :])

    simplify([key for key in case.choices if not key.endswith(("size", "scale", "multiple", "kind"))])
    for key in [key for key, value in case.choices.items() if "/skip" in key and not value]:
        lower({key: 1})
    for key in [key for key in case.choices if key.endswith("size")]:
        while case.choices.get(key) and lower({key: case.choices[key] // 2}):
            pass
    return case, reason


def as_file(case, reason):
    """A program that `tests/e2e/regressions` can hold."""
    notes = [*reason.splitlines()[:2], f"flags {' '.join(case.flags)}"]
    notes.append(" ".join(f"{name}={value}" for name, value in case.environment.items()))
    if case.runs[0].sizes:
        notes.append(f"extents {' '.join(str(extent.size) for run in case.runs for extent in run.sizes)}")
    return "".join(f"// {note}\n" for note in notes) + case.text()
