"""Draws a race's records a second, as bars."""

from html import escape
from typing import Any

ROW, LEFT, WIDTH = 22, 130, 500


def draw(results: list[dict[str, Any]]) -> str:
    shapes, y = [], 0
    for result in results:
        medians = {row["name"]: row["median"] for row in result["contenders"] if row["name"] != "floor"}
        rates = {name: median["records_per_s"] for name, median in medians.items() if "records_per_s" in median}
        if not rates or result["scenario"] in ("latency", "publish-live"):
            continue
        y += ROW + 8
        title = f"{result['scenario']}, {result['codec']}: records a second"
        shapes.append(f'<text x="{LEFT}" y="{y - 8}" font-weight="bold">{title}</text>')
        for name, rate in sorted(rates.items(), key=lambda item: -item[1]):
            length, color = WIDTH * rate / max(rates.values()), "#2b6cb0" if name.startswith("klamm") else "#a0aec0"
            shapes += [
                f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{ROW - 5}" fill="{color}"/>',
                f'<text x="{LEFT + length + 6:.0f}" y="{y + 13}">{rate:,.0f}</text>',
            ]
            y += ROW
    size = f'viewBox="0 0 {LEFT + WIDTH + 80} {y + 8}" font-family="sans-serif" font-size="12"'
    ground = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', ground, *shapes, "</svg>\n"])
