"""Machines: their records, their numeric settings, and their files."""

from costmodel.machines.machine import Level, Link, Machine, Memory, Protocol
from costmodel.machines.reader import MachineSource, change_machine, load_machine

__all__ = [
    "Level",
    "Link",
    "Machine",
    "MachineSource",
    "Memory",
    "Protocol",
    "change_machine",
    "load_machine",
]
