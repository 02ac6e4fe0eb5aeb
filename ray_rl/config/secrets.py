"""Recognising keys and passwords among settings, so that nothing that is stored or shown has one.

A secret is told by its name (`api_key`), by its form (`postgres://me:PASSWORD@db`), or by being a `pydantic.SecretStr`.
RL has its own uses for words such as "token" and "key", so under those the value must look like a secret too:
`base_token: ETH`, `obs_key: image` and `auth: none` are ordinary. A secret that is known is hidden wherever it occurs.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from pydantic import SecretBytes, SecretStr

HIDDEN = "***"
# The keys of these are the user's names, not settings.
BY_NAME = ("policies", "opponents", "baselines", "policy_mapping_fn")
_SHORTEST_KNOWN = 4  # A shorter secret is not looked for in text, where it would be part of many words.

# These match a name once it is in lower case, with `_` between its words.
_PASSWORD = r"pass(word|wd|phrase|code)|pwd"
_OWNERS = (
    "api|access|secret|private|licen[cs]e|account|subscription|app|client|consumer|auth|signing|encryption|service"
    "|session|admin|ssh|sas|refresh|bearer|oauth|bot|aws|azure|gcp|openai|anthropic|hf|wandb|github|gitlab|slack"
)
_CREDENTIAL = re.compile(
    rf"({_PASSWORD}|apikey|credential|authorization|connection_?string"
    rf"|(^|_)({_OWNERS})_?(key|token|secret)|(^|_)(db|user|admin|proxy|smtp)_(pass|pw))s?(_|$)"
)
_ABOUT_A_CREDENTIAL = re.compile(r"_(file|path|dir|env|var|name|header|field|type|mode|url|length)$")
_ENDS_IN_PASSWORD = re.compile(rf"({_PASSWORD})$")
_OFTEN_SECRET = re.compile(r"^(set_)?(token|pass|pw)$|(secrets?|cookies?)$|(^|_)(auth|bearer|creds|jwt)$")
_SELDOM_SECRET = re.compile(r"(key|token|pass)s?$")

_UUID = re.compile(r"[\da-f]{8}-[\da-f]{4}-")

# In each form, the group `secret` is what to hide. If there is a group `name`, the rules for names decide.
_NAME = r"(?<![\w-])(?P<name>[\w-]{0,100}?(?i:pass|pwd|secret|token|key|cookie)[\w-]{0,20}+)"
_FORMS = [
    re.compile(form)
    for form in (
        r"://[^\s:/]{0,200}:(?P<secret>(?!\d+[/?])\S{1,1000})@",  # a password in a URL
        r"https?://(?P<secret>[\w-]{20,})@",  # a token in place of the user
        r"(?<![\w:])\w{1,100}:(?P<secret>\S{1,200})@(?:tcp|unix)\(",  # MySQL's connection string
        r"jdbc:oracle:\w+:\w+/(?P<secret>\S{1,200})@",
        r"[?&](?i:key|token|sig|auth|code|[\w-]{0,20}signature|x-amz-security-token)=(?P<secret>[^\s&]{12,})",
        rf"{_NAME}['\"]?\s*=\s*(?P<secret>'[^']+'|\"[^\"]+\"|[^\s&;,)]+)",  # a query, or a connection string
        rf"{_NAME}['\"]:\s*['\"](?P<secret>[^'\"]+)",  # JSON, or a printed dict
        rf"(?=--){_NAME}\s+(?P<secret>[^\s-]\S*)",  # a command line
        rf"(?=[A-Za-z]{{1,20}}-){_NAME}:\s+(?P<secret>[^\s'\"]+)",  # a header, such as X-Api-Key
        r"\b(?:Bearer|(?i:authorization:\s*\w+))\s+(?P<secret>\S{6,})",
        r"hooks\.slack\.com/services/(?P<secret>\S+)",
        r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*)",
        r"\b(?P<secret>sk-[\w-]{0,100}?[A-Za-z\d]{16}[\w-]*)",
        r"\b(?P<secret>(?:[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abps]-|AIza)[\w-]{16,})",
        r"\b(?P<secret>hf_[A-Za-z\d]{30,}|A[KS]IA[A-Z\d]{16}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+)",
    )
]


def hide(text: str, known: Iterable[str] = ()) -> str:
    """The text, with `***` in place of the `known` secrets, and of every one that its form gives away."""
    text = hide_known(text, known)
    for form in _FORMS:
        text = form.sub(_without_the_secret, text)
    return text


def hide_known(text: str, known: Iterable[str]) -> str:
    """A secret that is a plain word is hidden only as a whole word, so that the password `test` leaves `latest`."""
    for secret in sorted(known, key=len, reverse=True):
        if secret not in text:
            continue
        if secret.isalpha() and is_plain(secret):
            text = re.sub(rf"\b{secret}\b", HIDDEN, text)
        else:
            text = text.replace(secret, HIDDEN)
    return text


def is_secret(name: Any, value: Any) -> bool:
    """Whether a value is a secret, by its name or by its form. All that is under a secret's name counts as one."""
    return is_secret_by_name(name, value) or (isinstance(value, str) and hide(value) != value)


def is_secret_by_name(name: Any, value: Any) -> bool:
    """The less a name says, the more its value must look like a secret."""
    words = _words(str(name))
    if type(value) is int:
        return bool(_ENDS_IN_PASSWORD.search(words))
    if _CREDENTIAL.search(words) and not _ABOUT_A_CREDENTIAL.search(words):
        return any(_texts(value))
    if _OFTEN_SECRET.search(words):
        return not all(map(is_plain, _texts(value)))
    if _SELDOM_SECRET.search(words):
        return any(map(_looks_random, _texts(value)))
    return False


def is_plain(text: str) -> bool:
    """Whether it is a word, or very short."""
    return len(text) <= 5 or (text.isalpha() and len(text) <= 12)


def values_in(value: Any, name: Any = "", *, within_a_secret: bool = False) -> set[str]:
    """The secrets among these settings, as the text to look for elsewhere.

    Of the parts of a secret, such as `credentials`, plain words are left out: they are a user's name or a region.
    """
    if isinstance(value, SecretStr | SecretBytes):
        return values_in(value.get_secret_value(), "password")
    if isinstance(value, bytes):
        value = value.decode(errors="replace")

    found: set[str] = set()
    if isinstance(value, Mapping):
        within_a_secret = within_a_secret or is_secret_by_name(name, value)
        for key, item in value.items():
            found |= values_in(item, name_of_entry(key, name), within_a_secret=within_a_secret)
    elif isinstance(value, list | tuple | set):
        items = list(value)
        for place, item in enumerate(items):
            found |= values_in(item, name_of_item(items, place, name), within_a_secret=within_a_secret)
    elif isinstance(value, str | int):
        text = str(value)
        if isinstance(value, str):
            found = {match["secret"].strip("'\"") for match in _matches(text)}
        is_part = within_a_secret and isinstance(value, str) and not is_plain(text)
        if is_part or is_secret_by_name(name, value):
            found.add(text)
        found = {secret for secret in found if len(secret) >= _SHORTEST_KNOWN}
    return found


def name_of_entry(key: Any, name_of_mapping: Any) -> Any:
    return "" if name_of_mapping in BY_NAME else key


def name_of_item(items: Sequence[Any], place: int, name_of_list: Any) -> Any:
    """An item is named by the one before it in a command line, `["--password", x]`, and in a header, `[name, x]`."""
    before = items[place - 1] if place else None
    if isinstance(before, str) and (before.startswith("-") or (len(items) == 2 and "-" in before)):
        return before
    return name_of_list


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    """`X-apiKey2` gives `x_api_key`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return re.sub(r"[^a-z\d]+", "_", name).rstrip("_0123456789").lstrip("_")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _texts(list(value.values()))
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from _texts(item)


def _looks_random(text: str) -> bool:
    """Whether it has a long word with digits strewn through it, unlike `observation1image`."""
    for word in re.findall(r"[A-Za-z\d]{12,}", text):
        numbers = len(re.findall(r"\d+", word))
        if numbers >= 2 or (numbers == 1 and len(word) >= 20):
            return True
    return bool(_UUID.search(text))


def _matches(text: str) -> Iterator[re.Match[str]]:
    for form in _FORMS:
        yield from filter(_is_a_secret, form.finditer(text))


def _is_a_secret(match: re.Match[str]) -> bool:
    return "name" not in match.re.groupindex or is_secret_by_name(match["name"], match["secret"].strip("'\""))


def _without_the_secret(match: re.Match[str]) -> str:
    if not _is_a_secret(match):
        return match[0]
    text = match.string
    return text[match.start() : match.start("secret")] + HIDDEN + text[match.end("secret") : match.end()]
