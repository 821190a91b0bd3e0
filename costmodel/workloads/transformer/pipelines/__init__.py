"""Pipeline schedules. Each lists one stage's passes in order, and says how many activations that keeps."""

from costmodel.programs.passes import PipelineSchedule
from costmodel.workloads.transformer.pipelines.dualpipe import DualPipe
from costmodel.workloads.transformer.pipelines.gpipe import GPipe
from costmodel.workloads.transformer.pipelines.one_f_one_b import OneFOneB
from costmodel.workloads.transformer.pipelines.zero_bubble import ZeroBubble

SCHEDULES: dict[str, type[PipelineSchedule]] = {
    "1f1b": OneFOneB,
    "gpipe": GPipe,
    "zero_bubble": ZeroBubble,
    "dualpipe": DualPipe,
}
