"""Runs cases and says what became of each."""

import re
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from .numbers import is_float
from .tools import FALLBACK, Failure, OutOfTime

NPU, MIXED, CPU, NO_DISPATCH, FAILED = "on the NPU", "partly on the NPU", "on the CPU", "no dispatch", "failed"
UNJUDGED = "not judged: a narrow float is summed on the CPU, which rounds at each term"
REFUSED = "sent to llvm-cpu, which cannot compile it without the plugin either"


@dataclass
class Verdict:
    outcome: str
    # Why it failed, or why its dispatches are on the CPU.
    reasons: list = field(default_factory=list)
    # Why llvm-cpu could not confirm a result that NumPy does.
    unconfirmed: str | None = None
    elements: int = 0
    # Those whose bound is above a tenth of their tensor's mean magnitude.
    loose_elements: int = 0


def signature(reason):
    """What two reasons with one cause have in common."""
    return re.sub(r"case\d+_dispatch\w+|-?\d[\d.]*(e[-+]\d+)?", "N", reason.splitlines()[0])[:160]


@np.errstate(all="ignore")
def _difference(function, run, other=None):
    """The first element that is too far from NumPy's, or from that of the `other` run."""
    for at, (result, got) in enumerate(zip(function.results, run.results, strict=True)):
        expected, wide = result.numbers, "f8" if is_float(result.element) else "i8"
        if got.shape != expected.value.shape:
            return f"wrong shape\nresult {at} is {got.shape}, not {expected.value.shape}"
        want, bound = (
            (other.results[at].astype(wide), 2 * expected.error) if other else (expected.value, expected.error)
        )
        got = got.astype(wide)
        wrong = np.isfinite(bound) & (got != want) & ~((bound > 0) & (np.abs(got - want) <= bound))
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            first = f"{list(place)} is {got[place]}, not {want[place]} within {bound[place]:.3g}"
            return f"wrong answer\nresult {at}: {wrong.sum()} of {wrong.size} elements differ; {first}"
    return None


def _by_halves(cases, attempt):
    """The outcome of `attempt` for each case, or the failure that a case meets alone."""
    try:
        return attempt(cases)
    except Failure as failure:
        if len(cases) == 1:
            return [failure]
        outcomes = [
            x for half in (cases[: len(cases) // 2], cases[len(cases) // 2 :]) for x in _by_halves(half, attempt)
        ]
        # Slow cases add up. A launch that is stuck does not run out of time: the simulator reports it.
        if not isinstance(failure, OutOfTime) and not any(isinstance(outcome, Failure) for outcome in outcomes):
            outcomes[0] = Failure(f"only with the cases up to {cases[-1].number}, {failure}")
        return outcomes


def _run(tools, module, cases):
    runs = iter(tools.run(module, [function for case in cases for function in case.runs], cases[0].environment))
    return [list(islice(runs, len(case.runs))) for case in cases]


def _reference_text(cases):
    """llvm-cpu often fails to link `fminf`. The two kinds of minimum differ only on NaNs, which are not compared."""
    return re.sub(r"(min|max)numf", r"\1imumf", "".join(case.text(may_form=False) for case in cases))


def _is_as_without_the_plugin(tools, case, runs):
    """A dispatch that falls back, or that IREE evaluates, has llvm-cpu's own errors."""
    try:
        [own] = _run(tools, tools.compile_for_cpu(_reference_text([case]), case.flags, FALLBACK), [case])
    except Failure:
        return False
    return not any(map(_difference, case.runs, runs, own))


def _verdict(tools, case, dispatches, runs):
    # IREE merges equal dispatches, and keeps the first one's name.
    own = [x for x in dispatches if x["name"].startswith(f"{case.name}_dispatch")]
    reasons = [x["reason"] for x in own if x["placement"] == "cpu"]
    problem = next(filter(None, map(_difference, case.runs, runs)), None)
    is_on_cpu = reasons or not any(run.launches for run in runs)
    if problem and reasons and case.runs[0].has_narrow_sum:
        # Its terms may be in another order than without the plugin, so nothing bounds the error.
        return Verdict(UNJUDGED, reasons)
    if problem and not (is_on_cpu and _is_as_without_the_plugin(tools, case, runs)):
        return Verdict(FAILED, [problem])
    if any(x["placement"] == "npu" and x["name"] not in run.launches + run.skipped for x in own for run in runs):
        return Verdict(FAILED, ["a dispatch that the report puts on the NPU was not launched"])
    if not all(reasons):
        return Verdict(FAILED, ["a dispatch is on the CPU without a reason"])
    verdict = Verdict((MIXED if reasons else NPU) if runs[0].launches else CPU if reasons else NO_DISPATCH, reasons)
    for expected in (result.numbers for function in case.runs for result in function.results):
        scale = np.mean(np.abs(np.nan_to_num(expected.value.astype("f8"), posinf=0, neginf=0))) + 1e-3
        verdict.elements += expected.value.size
        verdict.loose_elements += int(np.sum(~(expected.error <= scale / 10)))
    return verdict


def judge(tools, cases, confirm=True):
    """A verdict for each of `cases`, which have the same flags. Without `confirm`, NumPy is the only reference."""

    def on_npu(cases):
        module, dispatches = tools.compile("".join(case.text() for case in cases), cases[0].flags)
        if len(cases) > 1 and any(x["placement"] == "cpu" and x["calls"] > 1 for x in dispatches):
            # A dispatch on the CPU leaves no launch that would tell which cases share it.
            return [outcome for case in cases for outcome in _by_halves([case], on_npu)]
        return [(dispatches, runs) for runs in _run(tools, module, cases)]

    def on_cpu(cases):
        return _run(tools, tools.compile_for_cpu(_reference_text(cases), cases[0].flags), cases)

    references = _by_halves(cases, on_cpu) if confirm else [None] * len(cases)
    verdicts = []
    for case, first, reference in zip(cases, _by_halves(cases, on_npu), references, strict=True):
        outcome, refusals = first, []
        if isinstance(outcome, Failure) and tools.is_beyond_the_cpu(case.text(), case.flags):
            [outcome] = _by_halves([replace(case, flags=[*case.flags, "--iree-amdaie-cpu-fallback=false"])], on_npu)
            refusals = re.findall("cannot run on the NPU: (.*)", str(outcome)) if isinstance(outcome, Failure) else []
        verdict = Verdict(FAILED, [str(outcome)]) if isinstance(outcome, Failure) else _verdict(tools, case, *outcome)
        if refusals:
            verdict = Verdict(REFUSED, refusals[:1])
        elif isinstance(reference, Failure):
            verdict.unconfirmed = f"llvm-cpu fails: {reference}"
        elif reference and verdict.outcome == FAILED:
            if problem := next(filter(None, map(_difference, case.runs, reference)), None):
                verdict.unconfirmed = f"llvm-cpu too: {problem}"
        elif reference and (problem := next(filter(None, map(_difference, case.runs, outcome[1], reference)), None)):
            cause = "rounds each partial sum of a narrow float" if case.runs[0].has_narrow_sum else "differs from both"
            verdict.unconfirmed = f"llvm-cpu {cause}\n{problem}"
        verdicts.append(verdict)
    return verdicts
