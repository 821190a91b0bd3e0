"""The largest networks and schedules that are built. Each limit is checked before the memory is taken."""

MAX_RANKS = 2**22
MAX_GRAPH_MEMBERS = 4096  # Routing in a graph keeps a table of members by members.
MAX_STEPS = 100_000_000  # Stored or expanded. The compiler expands only one rank of each orbit.
MAX_BATCHES = 1_000_000  # Calls that write steps.
MAX_HOPS = 100_000_000  # Links crossed, summed over the routes of all channels.
MAX_EXPERTS = 2**24
MAX_TOP_K = 256  # The experts of one token.
MAX_HASHED_FLOWS = 20_000_000  # The same, with a flow for each queue pair on a hashed link.
MAX_QUEUE_PAIRS = 1024
MAX_CHUNKS = 65_536
MAX_LANES = 30_000  # On one rank.
MAX_MSCCL_SPARE_CHUNKS = 100_000  # Chunks that an MSCCL file names, beyond a fair share for each step.
MAX_TRACKED_PIECES = 20_000_000  # Pieces named by all the steps of a schedule whose data is followed.
MAX_LISTED_LINKS = (
    20_000_000  # In a machine that is searched as one graph, as for detours round failed links.
)
MAX_DETOUR_WORK = 500_000_000  # The machine's links, times the ranks from which a search for detours starts.
MAX_RAILS = 2**31
MAX_LINKED_RANKS = 1024  # In a group whose links are listed, which looks at the route of every pair.
MAX_RELAYED_BLOCKS = 6_000_000  # Links crossed by all the blocks of a synthesized all-to-all.
MAX_SYNTHESIZED_MESSAGES = 2_500_000  # Where `chunks` asks for more than synthesis would choose.
MAX_VERIFIED_RANKS = 256  # Past both of these, a user's function is verified on a smaller group.
MAX_VERIFIED_STEPS = 500_000
