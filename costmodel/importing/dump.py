"""Reading NCCL's topology dump into its GPUs and NICs."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, NamedTuple
from xml.sax import ContentHandler

from costmodel.inputs.fields import read_whole
from costmodel.inputs.limits import MAX_NESTING
from costmodel.inputs.text import excerpt
from schedules.errors import InputError, located
from schedules.xml_files import parse_xml

HOW_TO_DUMP = "To get a dump, run any NCCL job on all the GPUs of a node with NCCL_TOPO_DUMP_FILE=topo.xml."
SWITCH = "switch"  # Stands for all the NVLink switches of a node.
_SWITCH_CLASS, _CPU_CLASS = "0x068000", "0x068001"
_VENDORS = {"genuineintel": "intel", "authenticamd": "amd"}
_UNKNOWN_SPEED = 10_000  # In Mb/s, as NCCL takes it.
_USUAL_LANES = 16  # NCCL takes a link_width of 0 for this.


class Cpu(NamedTuple):
    """A NUMA node. `number` counts the dump's."""

    number: int = 0
    host: str = ""
    arch: str = ""
    vendor: str = ""
    model: int = 0

    @property
    def kind(self) -> str | None:
        """As `library.cpu` names it, if it is one of those."""
        return "arm" if self.arch in ("arm64", "aarch64") else _VENDORS.get(self.vendor)


class Slot(NamedTuple):
    """Where a device sits. Devices below one PCI switch have the same `branch`."""

    bus: str
    model: str
    cpu: Cpu
    branch: int
    bandwidth: float | None  # The nominal bytes a second of its PCIe link, one way.
    narrowest: float | None  # The same of the slowest link from it up to its CPU.


class DumpedGpu(NamedTuple):
    location: str  # File and line.
    number: int
    sm: int
    gcn: str  # The architecture of an AMD GPU, whose `sm` means nothing.
    slot: Slot
    links: Counter[str]  # By the bus at the other end, or `SWITCH`.
    c2c: list[float]  # The bytes a second of each of its links to a Grace CPU.


class DumpedNic(NamedTuple):
    name: str
    megabits: int
    is_direct: bool  # Whether it has GPUDirect RDMA.
    reduces: bool  # Whether it offers in-network reduction (CollNet).
    slot: Slot | None


class Dump(NamedTuple):
    gpus: list[DumpedGpu]
    nics: list[DumpedNic]
    n_hosts: int  # More than one where NVLink joins hosts.


def read_dump(text: str, name: str) -> Dump:
    """Raises `InputError` for anything but a dump with a GPU in it."""
    reader = _DumpReader(name)
    parse_xml(text, reader, name)
    if not reader.gpus:
        raise InputError(
            f"{name} has no <gpu>. It is a PCI skeleton, such as vendors give for NCCL_TOPO_FILE, with no "
            f"count of NVLinks and no NIC speeds. {HOW_TO_DUMP}"
        )
    hosts = [host for host, _ in reader.gpus]
    gpus = sorted(zip(hosts, reader.gpus.values(), strict=True), key=lambda pair: (pair[0], pair[1].number))
    # Ports that NCCL has fused, such as mlx5_0+mlx5_1, may also be listed singly.
    fused = {(host, part) for host, nic in reader.nics if "+" in nic for part in nic.split("+")}
    nics = [nic for key, nic in reader.nics.items() if key not in fused]
    return Dump([gpu for _, gpu in gpus], nics, len(set(hosts)))


class _DumpReader(ContentHandler):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.cpu, self.n_branches = name, Cpu(), 0
        self.open: list[tuple[str, Any]] = []  # The elements around this one, with what was made of each.
        self.gpus: dict[tuple[str, str], DumpedGpu] = {}
        self.nics: dict[tuple[str, str], DumpedNic] = {}  # One NIC may be listed under every CPU.
        self.ports: set[tuple[str, str, str]] = set()

    def setDocumentLocator(self, locator: Any) -> None:
        self.locator = locator

    def startElement(self, name: str, attrs: Any) -> None:
        location, tag = f"{self.name}:{self.locator.getLineNumber()}", name.lower()
        values = {key.lower(): value.strip() for key, value in attrs.items()}
        with located(location):
            if not self.open and tag != "system":
                raise InputError(
                    f"a topology dump starts with <system>, not <{excerpt(name)}>. {HOW_TO_DUMP}"
                )
            if len(self.open) > MAX_NESTING:
                raise InputError(f"elements are nested more than {MAX_NESTING} deep.")
            self.open.append((tag, self.element(tag, values, location)))

    def endElement(self, name: str) -> None:
        self.open.pop()

    def inside(self, tag: str) -> Any:
        return next((made for around, made in reversed(self.open) if around == tag), None)

    def is_new_port(self, values: dict[str, str]) -> bool:
        """NCCL takes devices with one guid and port, such as a NIC's virtual functions, to share a wire."""
        port = self.cpu.host, values.get("guid", "").lower(), values.get("port", "")
        is_known = port in self.ports and bool(port[1].strip("0x"))
        self.ports.add(port)
        return not is_known

    def element(self, tag: str, values: dict[str, str], location: str) -> object:
        def whole(key: str, least: int = 0, default: int | None = None) -> int:
            if not values.get(key) and default is None:
                raise InputError(f"<{tag}> has no {key}. {HOW_TO_DUMP}")
            return read_whole(values.get(key) or default, f"the {key} of <{tag}>", least, 10**9)

        slot, gpu = self.inside("pci"), self.inside("gpu")
        if tag == "cpu":
            host, arch, vendor = (values.get(key, "").lower() for key in ("host_hash", "arch", "vendor"))
            self.cpu = Cpu(self.cpu.number + 1, host, arch, vendor, max(0, whole("modelid", -1, 0)))
        elif tag == "pci":
            self.n_branches += 1
            bus, model = (values.get(key, "").lower() for key in ("busid", "device"))
            pcie = _pcie(values.get("link_speed", ""), whole("link_width", default=0) or _USUAL_LANES)
            narrowest = min(filter(None, (pcie, slot.narrowest if slot else None)), default=None)
            return Slot(bus, model, self.cpu, slot.branch if slot else self.n_branches, pcie, narrowest)
        elif tag == "gpu":
            if not slot or (self.cpu.host, slot.bus) in self.gpus:
                raise InputError("each <gpu> needs a <pci> around it, with a busid of its own.")
            gcn = _gfx(values.get("gcn", "").lower())
            gpu = DumpedGpu(location, whole("dev"), 0 if gcn else whole("sm"), gcn, slot, Counter(), [])
            return self.gpus.setdefault((self.cpu.host, slot.bus), gpu)
        elif tag in ("nvlink", "xgmi") and gpu and values.get("tclass") != _CPU_CLASS:
            is_switch = values.get("tclass") == _SWITCH_CLASS
            gpu.links[SWITCH if is_switch else values.get("target", "").lower()] += whole("count", 1)
        elif tag == "c2c" and gpu:
            gpu.c2c.append(1e6 * whole("bw", 1) * whole("count", 1))
        elif tag == "net" and whole("net", default=1):  # With net="0", it is only for GPU-initiated calls.
            name, speed = values.get("name") or f"dev {whole('dev')}", whole("speed", -1, 0)
            has_gdr, has_collnet = whole("gdr", default=0) > 0, whole("coll", default=0) > 0
            nic = DumpedNic(name, speed if speed > 0 else _UNKNOWN_SPEED, has_gdr, has_collnet, slot)
            if "+" in name or self.is_new_port(values):
                self.nics.setdefault((self.cpu.host, name), nic)
        return None


def _gfx(gcn: str) -> str:
    """RCCL used to write a number, with 910 for gfx90a. Now it writes the name, perhaps with features."""
    if gcn.isdigit():
        return "gfx90a" if gcn == "910" else f"gfx{gcn}"
    return gcn.partition(":")[0]


def _pcie(speed: str, lanes: int) -> float | None:
    """Bytes a second, one way, or None if unknown. A transfer moves one bit on each lane."""
    match = re.match(r"(\d{1,3}(?:\.\d+)?) ?GT/s", speed, re.IGNORECASE)
    transfers = float(match[1]) * 1e9 if match else 0
    bits_per_byte = 10 if transfers <= 5e9 else 8  # PCIe 1 and 2 use 8b/10b coding.
    return transfers * lanes / bits_per_byte or None
