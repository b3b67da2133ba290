"""A report is data: typed blocks, which one renderer writes as one self-contained HTML file."""

from pellucid.report.blocks import (
    Banner,
    Code,
    Figures,
    Opening,
    Prose,
    Row,
    Section,
    Stepper,
    Table,
)
from pellucid.report.charts import Bars, Curve, Heatmap
from pellucid.report.drawing import Chart
from pellucid.report.figures import save_figures
from pellucid.report.page import Block, Report

__all__ = [
    "Banner",
    "Bars",
    "Block",
    "Chart",
    "Code",
    "Curve",
    "Figures",
    "Heatmap",
    "Opening",
    "Prose",
    "Report",
    "Row",
    "Section",
    "Stepper",
    "Table",
    "save_figures",
]
