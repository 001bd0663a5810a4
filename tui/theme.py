"""The dashboard's colours."""

from textual.theme import Theme

GROUND, RAISED, LINE, FAINT, INK = "#0e1117", "#1b212c", "#323b4b", "#8590a3", "#dfe5ee"
FLAME, GREEN, BLUE, VIOLET = "#ff8f40", "#5fd68b", "#59b4ff", "#c495ff"
YELLOW, RED = "#ffd35c", "#ff6b6b"

THEME = Theme(
    name="flametune",
    primary=FLAME,
    secondary=BLUE,
    accent=FLAME,
    success=GREEN,
    warning=YELLOW,
    error=RED,
    foreground=INK,
    background=GROUND,
    surface=RAISED,
    panel=RAISED,
    variables={"line": LINE, "faint": FAINT, "footer-background": RAISED, "footer-key-foreground": FLAME},
)
