"""Draws a screen as SVG or PNG, with our own font, so that it looks the same on any machine."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from textual.app import App

from flametune.engine.files import create
from flametune.engine.measure.units import plain
from flametune.tui.plot import BLANK, DOTS

FAMILY = "DejaVu Sans Mono"
FONTS = {
    "normal": Path(__file__).parent / "fonts/DejaVuSansMono.ttf",
    "bold": Path(__file__).parent / "fonts/DejaVuSansMono-Bold.ttf",
}
# The cell of that font at 16 pixels, in which its box-drawing characters meet.
FONT_SIZE, WIDTH, HEIGHT, BASELINE = 16, 9.633, 18.5, 14.8
MARGIN = 12
# Blocks are drawn as shapes, since glyphs leave seams: (left, top, width, height) in eighths of a cell.
BLOCKS = {
    **{chr(0x2580 + eighths): (0, 8 - eighths, 8, eighths) for eighths in range(1, 9)},
    **{chr(0x2590 - eighths): (0, 0, eighths, 8) for eighths in range(1, 8)},
    "▀": (0, 0, 8, 4),
    "▔": (0, 0, 8, 1),
}


def save_screenshot(app: App[Any], path: Path, *, replace: bool = False) -> None:
    if path.suffix.lower() == ".svg":
        data = draw(app, embed_fonts=True).encode()
    else:
        import resvg_py

        fonts = [str(font) for font in FONTS.values()]
        data = bytes(
            resvg_py.svg_to_bytes(
                svg_string=draw(app, embed_fonts=False), font_files=fonts, skip_system_fonts=True, zoom=2
            )
        )
    with create(path, replace=replace) as file:
        file.write(data)


def draw(app: App[Any], *, embed_fonts: bool) -> str:
    columns, rows = app.size
    console = Console(width=columns, height=rows, file=io.StringIO(), force_terminal=True, color_system="truecolor")
    # Textual's own export takes the same route; it links to a web font, so we cannot use it.
    screen = app.screen._compositor.render_update(full=True, screen_stack=app._background_screens, simplify=True)
    lines = Segment.split_lines(segment for segment in console.render(screen or "") if not segment.control)
    ground = app.current_theme.background or "#000000"
    backs: list[str] = []
    fronts: list[str] = []
    for row, line in enumerate(lines):
        column = 0
        for text, style, _ in line:
            ink = style.color.get_truecolor().hex if style and style.color else "#ffffff"
            paper = style.bgcolor.get_truecolor(foreground=False).hex if style and style.bgcolor else ground
            if style and style.reverse:
                ink, paper = paper, ink
            if paper != ground:
                backs.append(f'<path fill="{paper}" d="{_box(column, row, cell_len(text), 1)}"/>')
            fronts += _run(text, column, row, ink, bold=bool(style and style.bold))
            column += cell_len(text)
    faces = "".join(
        f'@font-face{{font-family:"{FAMILY}";font-weight:{weight};'
        f"src:url(data:font/ttf;base64,{base64.b64encode(font.read_bytes()).decode()})}}"
        for weight, font in FONTS.items()
        if embed_fonts
    )
    width, height = round(columns * WIDTH + 2 * MARGIN), round(rows * HEIGHT + 2 * MARGIN)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
        f'<style>{faces}</style><rect width="{width}" height="{height}" rx="10" fill="{ground}"/>'
        f'<g transform="translate({MARGIN} {MARGIN})" font-family="{FAMILY}, monospace" '
        f'font-size="{FONT_SIZE}" xml:space="preserve">'
        f'<g shape-rendering="crispEdges">{"".join(backs)}</g>\n' + "\n".join(fronts) + "</g></svg>\n"
    )


def _run(text: str, column: int, row: int, ink: str, *, bold: bool) -> Iterator[str]:
    shapes, letters, places = [], [], []
    for letter in plain(text):
        if BLANK <= ord(letter) <= BLANK + 0xFF:
            shapes += [
                _box(column + side / 2 + 0.07, row + (3 - level) / 4 + 0.035, 0.36, 0.18)
                for side, dots in enumerate(DOTS)
                for level, dot in enumerate(dots)
                if ord(letter) & dot
            ]
        elif letter in BLOCKS:
            left, top, width, height = (eighths / 8 for eighths in BLOCKS[letter])
            shapes.append(_box(column + left, row + top, width, height))
        else:
            letters.append(letter)
            places.append(f"{column * WIDTH:.1f}")
        column += cell_len(letter)
    if shapes:
        yield f'<path fill="{ink}" d="{"".join(shapes)}"/>'
    if words := "".join(letters).rstrip():
        weight = ' font-weight="bold"' if bold else ""
        x, y = " ".join(places[: len(words)]), row * HEIGHT + BASELINE
        yield f'<text x="{x}" y="{y:.1f}" fill="{ink}"{weight}>{escape(words)}</text>'


def _box(column: float, row: float, width: float, height: float) -> str:
    return f"M{column * WIDTH:.2f} {row * HEIGHT:.2f}h{width * WIDTH:.2f}v{height * HEIGHT:.2f}h{-width * WIDTH:.2f}z"
