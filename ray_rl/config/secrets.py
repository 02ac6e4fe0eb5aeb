"""Recognising keys and passwords among settings, so that nothing that is stored or shown has one.

A secret is told by its name (`api_key`) or by its form (`postgres://me:PASSWORD@db`). Both rules leave alone the words
as RL uses them: `max_tokens: 100`, `key: red`, `obs_key: image` and `secret_number: 7` are ordinary.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

HIDDEN = "***"
_SHORTEST_KNOWN = 4  # A shorter secret is not looked for in text, where it would be part of many words.

# These match the end of a name, once that is in lower case with `_` between its words.
_PASSWORD = re.compile(r"(pass(word|wd|phrase|code)|pwd)s?$")
_KEY_OWNERS = "api|access|secret|private|licen[cs]e|account|subscription|app|client|consumer|auth|signing|encryption"
_CREDENTIAL = re.compile(
    rf"({_KEY_OWNERS}|service|session|master|admin|ssh|sas)_?keys?(_id)?$"
    r"|(secrets?|token|credentials?|authorization|bearer|cookies?|connection_?string)$"
    r"|(^|_)(auth|pass|pw|creds|jwt|(api|auth|access)_tokens)$"
)
_MAYBE_A_KEY = re.compile(r"keys?$")
_OF_A_VOCABULARY = re.compile(r"(^|_)(pad|eos|bos|unk|sep|cls|mask|stop|start|end|player|opponent|agent)_token$")
_RANDOM_TEXT = re.compile(
    r"(?=[A-Za-z]{0,15}\d)[A-Za-z\d]{16}|[\da-f]{8}-[\da-f]{4}-"
)  # unlike words, or a path of them

_WORDS = r"pass(?:word|wd|phrase)|pwd|secret|token|signature|(?:api|access|account|secret|private|subscription)[_-]?key"
# In each, the group `secret` is what to hide.
_FORMS = [
    re.compile(form)
    for form in (
        r"://[^\s:/]{0,200}:(?P<secret>(?!\d+[/?])\S{1,1000})@",  # a password in a URL
        r"https?://(?P<secret>[\w-]{20,})@",  # a token in place of the user
        r"[?&](?i:key|sig|auth|code)=(?P<secret>[^\s&]{12,})",
        rf"(?i:{_WORDS})['\"]?\s*=\s*(?P<secret>'[^']+'|\"[^\"]+\"|[^\s&;,)]+)",  # a query, or a connection string
        rf"(?i:{_WORDS})['\"]:\s*['\"](?P<secret>[^'\"]+)",  # JSON, or a printed dict
        rf"--[\w-]{{0,40}}?(?i:{_WORDS})\s+(?P<secret>[^\s-]\S*)",  # a command line
        r"\b(?:Bearer|(?i:authorization:\s*\w+))\s+(?P<secret>\S{6,})",
        r"hooks\.slack\.com/services/(?P<secret>\S+)",
        r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*)",
        r"\b(?P<secret>(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abps]-|AIza)[\w-]{16,})",
        r"\b(?P<secret>hf_[A-Za-z\d]{30,}|A[KS]IA[A-Z\d]{16}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+)",
    )
]


def hide(text: str, known: Iterable[str] = ()) -> str:
    """The text, with `***` in place of the `known` secrets, and of every one that its form gives away."""
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    for form in _FORMS:
        text = form.sub(_without_the_secret, text)
    return text


def is_secret(name: Any, value: Any) -> bool:
    """Whether a value is a secret, by its name or by its form. All that is under a secret's name counts as one."""
    if isinstance(value, str) and hide(value) != value:
        return True
    words = re.sub(r"[^a-z\d]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()).rstrip("_0123456789")
    if _PASSWORD.search(words):
        return _has_text(value) or type(value) is int
    if _CREDENTIAL.search(words) and not _OF_A_VOCABULARY.search(words):
        return _has_text(value)
    return bool(_MAYBE_A_KEY.search(words) and isinstance(value, str) and _RANDOM_TEXT.search(value))


def values_in(settings: Any, name: Any = "", *, within_a_secret: bool = False) -> set[str]:
    """The secrets among these settings, as the text to look for in a message."""
    secret = within_a_secret or is_secret(name, settings)
    if isinstance(settings, Mapping | list | tuple | set):
        items = settings.items() if isinstance(settings, Mapping) else [(name, item) for item in settings]
        return {found for key, item in items for found in values_in(item, key, within_a_secret=secret)}
    if not secret:
        return set()
    text = str(settings)
    parts = {match["secret"] for form in _FORMS for match in form.finditer(text)} or {text}
    return {part for part in parts if len(part) >= _SHORTEST_KNOWN}


def _has_text(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_text, value.values()))
    if isinstance(value, list | tuple | set):
        return any(map(_has_text, value))
    return isinstance(value, str) and value != ""


def _without_the_secret(match: re.Match[str]) -> str:
    text = match.string
    return text[match.start() : match.start("secret")] + HIDDEN + text[match.end("secret") : match.end()]
