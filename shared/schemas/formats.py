"""The formats that are enforced. Any other `format` is an annotation."""

import regex

from shared.schemas.patterns.matching import matches
from shared.schemas.patterns.syntax import PatternError, parse, spell

COMPILED = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"}
)
"""The formats for which llguidance has grammars."""

_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DAY = rf"({_YEAR}-((0[13-9]|1\d)-\d\d|02-([01]\d|2[0-8]))|(\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_TIME = r"\d\d:\d\d:[0-5][0-9.:Zz+-]*"
CALENDAR_PATTERNS = {"date": f"^{_DAY}$", "time": f"^{_TIME}$", "date-time": f"^{_DAY}[Tt]{_TIME}$"}
"""Narrows llguidance's formats, which allow year 0, February 29 in any year and second 60."""

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_IPV6 = r"[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}|(([0-9a-f]{1,4}:){1,3}|:)((:[0-9a-f]{1,4}){1,4}|:)"
_WORD = r"[A-Za-z0-9]+(-[A-Za-z0-9]+)*"
_EMAIL = rf"[A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@({_WORD}\.)+[A-Za-z]{{2,24}}"
_URL_CHARS = r"([A-Za-z0-9._~:/?#@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})"
_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]{0,30}[A-Za-z0-9])?"
_HOSTNAME = rf"{_LABEL}(\.{_LABEL}){{0,6}}"
_PATH = r"([A-Za-z0-9._~/!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*"
_AFTER_PATH = r"([A-Za-z0-9._~:/?@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*"
_QUERY = rf"(\?{_AFTER_PATH})?(#{_AFTER_PATH})?"
_URI = rf"[a-z][a-z0-9+.-]*://{_WORD}(\.{_WORD})*(:[1-9]\d{{0,3}})?(/{_PATH})?{_QUERY}"
_START = "([a-z][a-z0-9+.-]*:[A-Za-z0-9]|/?[A-Za-z0-9._~-]+/)"
_REFERENCE = f"{_URI}|{_START}{_AFTER_PATH}(#{_AFTER_PATH})?|{_PATH}{_QUERY}"
_POINTER = r"(/([^~/]|~[01])*)*"
_CLASS = r"\[\^?(a-z|A-Z|0-9|[A-Za-z0-9_ .]|\\[dws.-])+\]"
_ATOM = rf"([A-Za-z0-9_ .,:;/@=#%-]|\\[dwsDWS./()+*?-]|{_CLASS})([*+?]|\{{\d\d?,?\}})?"
_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_CLOCK_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(Z|[+-](0\d|1[0-4]):[0-5]\d)"
_CLOCK = r"T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S)"


def _uuid(version: str) -> str:
    return rf"[0-9a-f]{{8}}-[0-9a-f]{{4}}-{version}[0-9a-f]{{3}}-[89ab][0-9a-f]{{3}}-[0-9a-f]{{12}}"


def _base64(symbols: str) -> str:
    return f"([{symbols}]{{4}})*([{symbols}][AQgw]==|[{symbols}]{{2}}[AEIMQUYcgkosw048]=)?"


_FORMATS = {
    **{f"uuid{version}": _uuid(version) for version in "1345678"},
    "uuid": _uuid("[1-8]"),
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "name-email": rf"[A-Za-z]+( [A-Za-z]+)* <{_EMAIL}>|{_EMAIL}",
    "hostname": _HOSTNAME,
    "idn-hostname": r"[a-z0-9]{1,32}(\.[a-z0-9]{1,32}){0,6}",
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "date": _DATE,
    "time": _CLOCK_TIME,
    "date-time": f"{_DATE}T{_CLOCK_TIME}",
    "uri": _URI,
    "iri": _URI,
    "iri-reference": _REFERENCE,
    "uri-template": r"([A-Za-z0-9._~:/?#@!$&()*+,;=-]|\{[+#./;?&]?\w+(,\w+)*\})*",
    "regex": rf"\^?({_ATOM}|\(({_ATOM}|\|)+\)[*+?]?|\|)*\$?",
    "duration": rf"P(\d+W|(\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)({_CLOCK})?|{_CLOCK})",
    "base64": _base64("A-Za-z0-9+/"),
    "byte": _base64("A-Za-z0-9+/"),
    "base64url": _base64("A-Za-z0-9_-"),
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "ipvanyinterface": rf"{_IPV4}/(3[0-2]|[12]?\d)|({_IPV6})/(12[0-8]|1[01]\d|[1-9]?\d)",
    "ipv4interface": rf"{_IPV4}/(3[0-2]|[12]?\d)",
    "ipv6interface": rf"({_IPV6})/(12[0-8]|1[01]\d|[1-9]?\d)",
    "uri-reference": _REFERENCE,
    "url": rf"https?://{_WORD}(\.{_WORD})*(:[1-9]\d{{0,3}})?([/?#]{_URL_CHARS}*)?",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(0|[1-9]\d*)(#|{_POINTER})",
}
PATTERNS = {name: f"^({pattern})$" for name, pattern in _FORMATS.items()}
"""Each matches only values of its format, though not always all of them."""

# zod spells these formats out with lookaheads. A pattern counts as such a spelling if it accepts
# the format's first list of samples and rejects the second.
_SAMPLES = {
    "email": (["a@b.co", "Jo.Ann_9+x-y@mail-1.Example.org"], ["a..b@c.de", "ab"]),
    "hostname": (["a", "Mail-1.example.org", "9.b.c.d.e.f.g"], ["a b", "-a"]),
    "duration": (["P2W", "P1Y2M3DT4H5M6S", "PT90M", "P10D"], ["P", "1H"]),
}


def is_spelled_by(name: str, pattern: str) -> bool:
    if name not in _SAMPLES or len(pattern) > 1000 or not regex.search(r"\(\?[=!]", pattern):
        return False
    good, bad = _SAMPLES[name]
    try:
        pattern = spell(parse(pattern))
        return all(matches(pattern, text) for text in good) and not any(matches(pattern, t) for t in bad)
    except (PatternError, TimeoutError):
        return False
