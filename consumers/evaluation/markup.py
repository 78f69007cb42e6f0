"""HTML rendering for the report.

Text arguments are escaped. Arguments whose names end in `_html` are inserted unchanged.
"""

import base64
from collections.abc import Sequence
from html import escape

from .. import terminal
from .charts import Chart

_STYLESHEET = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1, h2, p, li, .text td { overflow-wrap: anywhere }
h1 { font-size: 1.7rem; margin-bottom: .2rem } h2 { font-size: 1.2rem; margin: 2rem 0 0 }
p { color: #55606e; margin: .2rem 0 .8rem }
section { break-inside: avoid; min-width: 0 } img { width: 100% } .scroll { overflow-x: auto }
.scroll + p { margin-top: .8rem }
.chart-row { display: grid; grid-template-columns: repeat(auto-fit, minmax(19rem, 1fr));
             gap: 0 2rem }
.chart-row section { display: grid; grid-template-rows: subgrid; grid-row: span 3;
                     max-width: 31rem }
.side-by-side { display: flex; flex-wrap: wrap; gap: 0 3rem } .side-by-side > * { max-width: 100% }
.side-by-side section { min-width: min(20rem, 100%) }
.side-by-side p { contain: inline-size; min-height: 3em }
figure { margin: 0 }
ul { display: flex; flex-wrap: wrap; justify-content: center; gap: 0 1.2rem; list-style: none;
     margin: 0; padding: 0; font-size: 13px }
li i { display: inline-block; width: 1.5rem; margin-right: .4rem; vertical-align: middle }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; print-color-adjust: exact }
th { white-space: nowrap }
th, td { padding: .3rem .8rem; text-align: right; border-bottom: 1px solid #e2e6ea }
thead th { color: #55606e; border-color: #9aa3af; vertical-align: bottom }
th:first-child { text-align: left; padding-left: 0 }
.text td { text-align: left } .text th { vertical-align: top }
.dense th, .dense td { padding: 0 .15rem; font-size: 11px; text-align: center }
.dense thead th { writing-mode: vertical-rl; rotate: 180deg; text-align: left; border: 0;
                  vertical-align: middle }
"""
_MAX_NAME_LENGTH = 40  # a longer row or column name leaves too little width for the values


def render_page(title: str, sections_html: Sequence[str]) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>streamgen: {_escape_text(title)}</title><style>{_STYLESHEET}</style>\n"
        f"<h1>{_escape_text(title)}</h1>\n" + "\n".join(sections_html)
    )


def render_paragraph(text: str) -> str:
    return f"<p>{_escape_text(text)}</p>"


def render_section(heading: str, caption: str, content_html: str) -> str:
    heading_html = f"<h2>{_escape_text(heading)}</h2>"
    return f"<section>{heading_html}{render_paragraph(caption)}{content_html}</section>"


def render_chart_row(*sections_html: str) -> str:
    """Lay out chart sections side by side if the viewport is wide enough."""
    return f'<div class="chart-row">{"".join(sections_html)}</div>'


def render_side_by_side(*tables_html: str) -> str:
    """Lay out tables side by side if they fit without scrolling, and otherwise vertically."""
    return f'<div class="side-by-side">{"".join(tables_html)}</div>'


def render_cell(text: str, background: str | None = None) -> str:
    style = f' style="background:{background}"' if background else ""
    return f"<td{style}>{_escape_text(text)}</td>"


def render_table(
    header: Sequence[str], rows: Sequence[tuple[str, Sequence[str]]], css_class: str = ""
) -> str:
    """Return a table. Each of `rows` is a name and a sequence of `render_cell` results."""
    header_html = "".join(f"<th>{_render_name(name)}</th>" for name in header)
    head_html = f"<thead><tr>{header_html}</tr></thead>" if header else ""
    body_html = "".join(
        f"<tr><th>{_render_name(name)}</th>{''.join(cells_html)}</tr>" for name, cells_html in rows
    )
    return (
        f'<div class="scroll"><table class="{css_class}">'
        f"{head_html}<tbody>{body_html}</tbody></table></div>"
    )


def render_text_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], css_class: str = ""
) -> str:
    """Return a table of plain text. The first item of each row is its name."""
    rendered_rows = [(name, list(map(render_cell, cells))) for name, *cells in rows]
    return render_table(header, rendered_rows, css_class)


def render_figure(chart: Chart, alt_text: str) -> str:
    """Return `chart` as an inline image, followed by its legend."""
    data_url = f"data:image/svg+xml;base64,{base64.b64encode(chart.svg).decode()}"
    legend_html = "".join(
        f'<li><i style="border-top:2px {dash_pattern} {color}"></i>{_render_name(name)}</li>'
        for name, color, dash_pattern in chart.legend
    )
    image_html = f'<img alt="{_escape_text(alt_text)}" src="{data_url}">'
    return f"<figure>{image_html}<ul>{legend_html}</ul></figure>"


def _escape_text(text: str) -> str:
    return escape(terminal.escape_control_characters(text))


def _render_name(name: str) -> str:
    """Escape `name`. Beyond `_MAX_NAME_LENGTH`, truncate it and put the full name in a tooltip."""
    if len(name) <= _MAX_NAME_LENGTH:
        return _escape_text(name)
    prefix = name[: _MAX_NAME_LENGTH - 1]
    return f'<span title="{_escape_text(name)}">{_escape_text(prefix)}…</span>'
