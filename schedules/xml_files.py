"""XML from a user's file, with the line in every message and no entities."""

from __future__ import annotations

import re
from xml.sax import ContentHandler, SAXParseException

from defusedxml import DefusedXmlException
from defusedxml.sax import parseString

from schedules.errors import InputError


def parse_xml(text: str, reader: ContentHandler, shown: str) -> None:
    """Pass the elements to `reader`. Raises `InputError`, which calls the file `shown`."""
    # The text is already decoded, so the declaration may name the wrong encoding or follow blank lines.
    text = re.sub(r"\A\s*<\?xml\s[^>]*\?>", lambda match: "\n" * match[0].count("\n"), text)
    try:
        parseString(text.encode(), reader, forbid_dtd=True)
    except SAXParseException as error:
        raise InputError(f"{shown}:{error.getLineNumber()}: not valid XML: {error.getMessage()}.") from None
    except DefusedXmlException:
        raise InputError(f"{shown} has a DOCTYPE or entities, which are not read. Remove them.") from None
    except (LookupError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{shown}: not valid XML: {error}.") from None
