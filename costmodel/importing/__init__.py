"""Machine files made from what other tools have: ASTRA-sim's inputs, and NCCL's topology dump."""

from costmodel.importing.files import ImportedMachine, import_machine

__all__ = ["ImportedMachine", "import_machine"]
