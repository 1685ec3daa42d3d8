"""A plug-in for pytest that reports to scripts/test.js, in the lines of test/support/results.ts."""

import json
import re


def _print(**fields):
    print(f"farlane-test:{json.dumps(fields)}", flush=True)


def _report(report):
    detail = f"{report.longreprtext}\n{report.capstderr}" if report.failed else ""
    if report.skipped:
        # The second form is that of `pytest.importorskip`.
        detail = re.sub(r"could not import '(\w+).*", r"needs \1", report.longrepr[2].removeprefix("Skipped: "))
    _print(name=report.nodeid.rpartition("::")[2], outcome=report.outcome, detail=detail)


def pytest_runtest_logstart(nodeid):
    _print(running=nodeid)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        _report(report)


def pytest_collectreport(report):
    if not report.passed:
        _report(report)
