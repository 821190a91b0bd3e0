"""A hypothesis strategy that spoils a good file."""

from hypothesis import strategies as st

SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\n\r\t \"',;:|#&*!?%-.[]{}<>\\e09\xff"),
    *(
        text.encode()
        for text in ("nan", "inf", "1e999", "null", "²", "٣", "µ", "İ", "\ufeff", "\\ud800", "---")
    ),
    b"9" * 5000,
    b"[" * 5000,
]


@st.composite
def damaged(draw, text):
    """`text` as bytes, with a few stretches removed, repeated or replaced, and perhaps cut short."""
    data = text.encode()
    for _ in range(draw(st.integers(1, 5))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.integers(0, 12))
        patch = draw(st.sampled_from([*SPLINTERS, b"", data[start:end] * 2]) | st.binary(max_size=4))
        data = data[:start] + patch + data[end:]
    return data[: draw(st.just(len(data)) | st.integers(0, len(data)))]
