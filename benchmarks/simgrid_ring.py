"""Time SimGrid on a ring all-reduce. It runs under the Python that has Debian's python3-simgrid."""

import json
import sys
import time

import simgrid


def main(n: int, size: int, bandwidth: float, latency: float) -> None:
    options = ["network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"]
    engine = simgrid.Engine(["ring", "--log=root.thres:critical", *(f"--cfg={option}" for option in options)])
    zone = simgrid.NetZone.create_full_zone("ring")
    hosts = [zone.create_host(f"host{rank}", 1e9).seal() for rank in range(n)]
    for rank, host in enumerate(hosts):
        link = zone.create_link(f"link{rank}", bandwidth).set_latency(latency).seal()
        zone.add_route(
            host.netpoint, hosts[(rank + 1) % n].netpoint, None, None, [simgrid.LinkInRoute(link)], False
        )
    zone.seal()

    # One actor starts every transfer: an actor for each rank would spend its time switching threads.
    def rounds() -> None:
        for _ in range(2 * (n - 1)):
            transfers = [simgrid.Comm.sendto_async(hosts[r], hosts[(r + 1) % n], size // n) for r in range(n)]
            for transfer in transfers:
                transfer.wait()

    simgrid.Actor.create("rounds", hosts[0], rounds)
    start = time.perf_counter()
    engine.run()
    print(json.dumps({"seconds": time.perf_counter() - start, "time_s": simgrid.Engine.clock}))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
