"""report.html, and its charts as PDF files."""

from orchestrator.report.html.writer import write_html_report

__all__ = ["write_html_report"]
