"""report.html: one page that needs no other file, no script and no network."""

from ncf_tf.evaluation.report.page import Example, render_report

__all__ = ["Example", "render_report"]
