"""The training report: one self-contained HTML file."""

from cascado.report.page import REPORT_OUTPUT, render_report

__all__ = ["REPORT_OUTPUT", "render_report"]
