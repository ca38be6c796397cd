"""Turns rows into a Markdown table and an SVG chart."""

from .arena import HARNESSES
from .sections import Row

WIDTH, PANEL, BAR, LABEL, LONGEST = 400, 140, 22, 82, 230
FOX, PEER, INK = "#d9631e", "#a3abb5", "#24292f"


def number(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 10 or figure == int(figure) else f"{figure:.1f}"


def table(rows: list[Row]) -> str:
    lines = ["| Measure | foxden | Against | Theirs over foxden's |", "|---|--:|---|---|"]
    for row in rows:
        (_, own), *others = row["figures"].items()
        against = ", ".join(f"{name} {number(figure)}" for name, figure in others)
        ratios = ", ".join(f"{figure / own:.{1 if figure > 2 * own else 2}f}x" for _, figure in others if own)
        lines.append(f"| {row['measure']} ({row['unit']}) | {number(own)} | {against} | {ratios} |")
    return "\n".join(lines)


def chart(rows: list[Row]) -> str:
    """One panel of bars for each measure that all the harnesses took."""
    rows = [row for row in rows if tuple(row["figures"]) == HARNESSES]
    width, height = 2 * WIDTH, (len(rows) + 1) // 2 * PANEL + 44
    marks = [
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="16" y="{height - 14}" fill="#57606a">Shorter is better. The model is scripted.</text>',
    ]
    for index, row in enumerate(rows):
        left, top = index % 2 * WIDTH + 16, index // 2 * PANEL + 30
        marks.append(f'<text x="{left}" y="{top}" font-weight="bold">{row["measure"]} ({row["unit"]})</text>')
        for place, (name, figure) in enumerate(row["figures"].items()):
            y, length = top + 12 + place * BAR, max(1, round(LONGEST * figure / (max(row["figures"].values()) or 1)))
            marks += [
                f'<text x="{left}" y="{y + 13}">{name}</text>',
                f'<rect x="{left + LABEL}" y="{y}" width="{length}" height="17" fill="{PEER if place else FOX}"/>',
                f'<text x="{left + LABEL + length + 6}" y="{y + 13}">{number(figure)}</text>',
            ]
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {style}>'
    return "\n".join([opening, *marks, "</svg>\n"])
