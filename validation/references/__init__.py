"""Studies whose answers come from other simulators or from arithmetic. README.md gives credit and method."""

from validation.references.checking import SOURCES, CheckedReference, Reference, check_references, references

__all__ = ["SOURCES", "CheckedReference", "Reference", "check_references", "references"]
