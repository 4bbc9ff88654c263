"""For each format of draft 2020-12, a pattern of the spellings that the search writes. The judge accepts them all."""

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_MULTIPLE_OF_FOUR = "(?:0[48]|[2468][048]|[13579][26])"
_LEAP_YEAR = f"(?:[0-9]{{2}}{_MULTIPLE_OF_FOUR}|{_MULTIPLE_OF_FOUR}00)"
_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
DATE = f"(?:{_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
LOCAL_TIME = rf"{_CLOCK}:[0-5][0-9](?:\.[0-9]{{1,9}})?"
_TIME = f"{LOCAL_TIME}(?:Z|[+-]{_CLOCK})"
_SOME = "[0-9]{1,4}"
_HOURS = f"T(?:{_SOME}H(?:{_SOME}M(?:{_SOME}S)?)?|{_SOME}M(?:{_SOME}S)?|{_SOME}S)"
_DAYS = f"(?:{_SOME}Y(?:{_SOME}M(?:{_SOME}D)?)?|{_SOME}M(?:{_SOME}D)?|{_SOME}D)"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_GROUP = "[0-9A-Fa-f]{1,4}"
_GROUPS = ["", *(f"{_GROUP}(?::{_GROUP}){{{more}}}" for more in range(8))]
IPV6 = "(?:{}|{}::|{})".format(
    _GROUPS[8],
    _GROUPS[7],
    "|".join(f"{_GROUPS[left]}::(?:{_GROUP}(?::{_GROUP}){{0,{6 - left}}})?" for left in range(7)),
)
_LABEL = "[A-Za-z0-9]+(?:-[A-Za-z0-9]+)*"
_HOST = rf"(?:{_LABEL}\.)*[A-Za-z][A-Za-z0-9]*(?:-[A-Za-z0-9]+)*"
_EMAIL = rf"[A-Za-z0-9_%+'-]+(?:\.[A-Za-z0-9_%+'-]+)*@(?:{_LABEL}\.)+[A-Za-z]{{2,}}"


def _references(letters: str) -> tuple[str, str]:
    """RFC 3986's absolute and relative references, in which `letters` may also stand as themselves."""

    def character(more: str) -> str:
        return f"(?:[-A-Za-z0-9._~!$&'()*+,;={letters}{more}]|%[0-9A-Fa-f]{{2}})"

    path, rest = f"(?:/{character(':@/')}*)?", rf"(?:\?{character(':@/?')}*)?(?:#{character(':@/?')}*)?"
    server = rf"//(?:{character(':')}*@)?(?:{character('')}*|\[{IPV6}\])(?::[0-9]*)?{path}"
    rooted = f"{server}|/(?:{character(':@')}+{path})?"
    return (
        f"[A-Za-z][A-Za-z0-9+.-]*:(?:{rooted}|{character(':@')}+{path})?{rest}",
        f"(?:{rooted}|{character('@')}+{path})?{rest}",
    )


_URI, _IRI = _references(""), _references("\xa0-\ud7ff")
_POINTER = "(?:/(?:[^/~]|~[01])*)*"
_VARIABLE = r"[A-Za-z][A-Za-z0-9_]*\*?"

FORMATS = {
    "date": DATE,
    "time": _TIME,
    "date-time": f"{DATE}T{_TIME}",
    "duration": f"P(?:{_DAYS}(?:{_HOURS})?|{_HOURS}|{_SOME}W)",
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": _HOST,
    "idn-hostname": _HOST.replace("A-Z", ""),
    "ipv4": IPV4,
    "ipv6": IPV6,
    "uri": _URI[0],
    "uri-reference": "|".join(_URI),
    "iri": _IRI[0],
    "iri-reference": "|".join(_IRI),
    "uri-template": rf"(?:[-A-Za-z0-9._~!$&()*+,;=:@/?#]|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*",
    "uuid": "[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}",
    "json-pointer": _POINTER,
    "relative-json-pointer": f"(?:0|[1-9][1-9]*)(?:#|{_POINTER})",
    "regex": r"\^?(?:(?:[-A-Za-z0-9 _,:;/@.]|\\[dswDSW.]|\[\^?(?:a-z|A-Z|0-9|[A-Za-z0-9_.])+\])[*+?]?\|?)*\$?",
}
