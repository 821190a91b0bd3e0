"""Small benchmark output, written for these tests: an all-reduce on 4 ranks of 2 nodes."""

import json

import pandas as pd

SECRET = "hunter2-token"
TIMES = [(0, 9.5), (2_000_000, 50.0), (8_000_000, 125.0)]
ROWS = [("all_reduce", 4, 2, "float", size, time) for size, time in TIMES]

OPENING = "# Collective test starting: all_reduce_perf\n# nThread 1 nGpus 1 minBytes 0\n# Using devices\n"
DEVICES = "".join(
    f"#  Rank  {rank} Group  0 Pid 7{rank} on n{rank // 2} device  0 [0x1] GPU\n" for rank in range(4)
)
HEADER = "#   size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
FOOTER = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 52\n"


def table(inside="", labels="   sum    -1", wrong="0"):
    """Rows, with `inside` wherever nccl-tests flushes."""

    def half(size, time):
        return f"  {time:7.2f}  {size / time / 1e3:6.2f}  {1.5 * size / time / 1e3:6.2f}  {wrong}"

    return "".join(
        f"  {size:9}  {size // 4:9}  float{labels}{inside}{half(size, time)}{inside}{half(size, time + 1)}\n"
        for size, time in TIMES
    )


LOG = OPENING + DEVICES + HEADER + table() + FOOTER
OSU = "# OSU MPI Allgather Latency Test\n# Datatype: MPI_FLOAT.\n# Size Avg Latency(us)\n4 2.50\n8 3.25\n"
CSV = "collective,ranks,nodes,dtype,bytes,time_us\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
DOCUMENT = {
    "args": ["/opt/all_reduce_perf", SECRET],
    "env": [f"TOKEN={SECRET}"],
    "config": {"devices": [{"rank": rank, "hostname": f"n{rank // 2}"} for rank in range(4)]},
    "results": [
        {"size": size, "type": "float", "out_of_place": {"time": time}, "in_place": {"time": time + 1}}
        for size, time in TIMES
    ],
}
JSON = json.dumps(DOCUMENT, indent=1)


def rows(found):
    return [
        tuple(None if pd.isna(cell) else cell for cell in row) for row in found.table.itertuples(index=False)
    ]
