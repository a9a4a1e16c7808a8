"""The report as JUnit XML: a suite for each cell, in which what is known or cannot run is skipped."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ortstress.report.model import Entry, Report
from ortstress.results.explain import explain_case, headline
from ortstress.wording import printable


def render_junit(report: Report) -> str:
    root = Element("testsuites", name="ortstress")
    for cell, entries in report.cells.items():
        suite = SubElement(root, "testsuite", name=printable(str(cell)))
        for entry in entries:
            _add_case(suite, entry)
    if troubles := [*report.missing, *report.problems]:
        suite = SubElement(root, "testsuite", name="matrix")
        for trouble in map(printable, troubles):
            SubElement(SubElement(suite, "testcase", classname="matrix", name=trouble), "error", message=trouble)
    for parent in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            parent.set(total, str(len(parent.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_case(suite: Element, entry: Entry) -> None:
    case = entry.case
    names = {"classname": suite.attrib["name"], "name": printable(case.name)}
    element = SubElement(suite, "testcase", names, time=f"{case.seconds:.3f}")
    if case.verdict == "clean":
        return
    message = f"{case.verdict}: {headline(case)}"
    if entry.standing != "known" and case.verdict != "unsupported":
        tag = "failure" if entry.standing == "new" else "error"
        SubElement(element, tag, message=message, type=case.verdict).text = explain_case(case)
    else:
        known = printable(f"known {entry.known.link}").strip() + ": " if entry.known else ""
        SubElement(element, "skipped", message=known + message)
