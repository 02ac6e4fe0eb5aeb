"""An object's facts as one line of text, and as a table for a notebook."""

import html
from collections.abc import Mapping

_LONGEST = 300  # characters of one fact


def as_line(kind: str, facts: Mapping[str, object]) -> str:
    return f"<{kind}: {'; '.join(f'{name} {_text(value)}' for name, value in facts.items())}>"


def as_html(kind: str, facts: Mapping[str, object]) -> str:
    """Facts may be the user's text, or a stored run's, so none is taken for markup."""
    rows = []
    for name, value in facts.items():
        heading = f'<th style="text-align: left">{html.escape(name)}</th>'
        rows.append(f'<tr>{heading}<td style="text-align: left">{html.escape(_text(value))}</td></tr>')
    # The classes keep a notebook from taking text between two dollar signs for mathematics.
    start = f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(kind)}</caption>'
    return f"{start}{''.join(rows)}</table>"


def _text(value: object) -> str:
    text = " ".join(f"{value}".split())
    text = "".join(character if character.isprintable() else "?" for character in text)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
