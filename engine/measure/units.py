"""Figures as people read them. What could not be read is "n/a"."""


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return "n/a"
    digits = 0 if abs(value) >= 100 or not value else 1 if abs(value) >= 10 else 2
    return f"{value:,.{digits}f} {unit}".rstrip()


def share(value: float | None, digits: int = 1) -> str:
    return "n/a" if value is None else f"{value:.{digits}%}"


def size(count: float) -> tuple[str, str]:
    scale, unit = next(((s, u) for s, u in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count >= s), (1, "B"))
    return number(count / scale), unit


def duration(ms: float | None) -> str:
    return number(ms / 1000, "s") if ms is not None and ms >= 1000 else number(ms, "ms")


def plain(text: str) -> str:
    """Users' text without the characters that a terminal or an XML parser would act on."""
    return "".join(character if character.isprintable() else " " for character in text)
