"""Markdown formatting."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def figure(value: float | None) -> str:
    """Three significant digits."""
    return "–" if value is None else f"{float(f'{value:.3g}'):,.10g}"


def times(ratio: float | None) -> str:
    return "–" if ratio is None else f"{ratio:.2f}×"


def sections(parts: dict[str, str]) -> str:
    return "\n\n".join(f"### {title}\n\n{body}" for title, body in parts.items() if body)
