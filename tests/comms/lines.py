"""The lines of made-up logs, and short views of what was read."""

from costmodel.comms import job_study


def say(r, text):
    """A line of world rank r, on hosts of two GPUs."""
    return f"n{r // 2}:{100 + r}:{200 + r} [{r % 2}] NCCL INFO {text}"


def init(r, rank=None, size=4, comm="0xa", api="", tail="busId {bus} commId 0x1"):
    head = f"{api}comm {comm} rank {r if rank is None else rank} nranks {size} cudaDev {r % 2}"
    return say(r, f"{head} {tail.format(bus=f'{r % 2 + 1}a000')} - Init COMPLETE")


def split(r, number="splitCount 1 "):
    tail = f"nvmlDev 0 busId {{bus}} parent 0xa {number}color {r % 2} key {-r}"
    return init(r, 1 - r // 2, 2, "0xb", "ncclCommSplit ", tail)


def call(r, name, count, root=0, comm="0xa", size=4, at=31, datatype=7, op=0):
    buffers = f"opCount {at:x} sendbuff (nil) recvbuff 0x2"
    details = f"count {count} datatype {datatype} op {op} root {root}"
    return say(r, f"{name}: {buffers} {details} comm {comm} [nranks={size}] stream 0x3")


WORLD = [init(r) for r in range(4)]
JOB = [
    *WORLD,
    *map(split, range(4)),
    *(call(r, "AllReduce", 1000) for r in range(4) for _ in range(3)),
    *(call(r, "AllGather", 10, comm="0xb", size=2) for r in range(4)),
]


def groups(log):
    return [[member.pid - 100 for member in c.members.values()] for c in log.communicators]


def rows(log):
    return [(r["collective"], r["size"], r["calls"], r["members"]) for r in job_study(log)["sweep"]["call"]]
