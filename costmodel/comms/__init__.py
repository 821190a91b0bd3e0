"""Communicators of real jobs: auditing an experiment, and reading and pricing NCCL's debug logs."""

from costmodel.comms.audit.checks import Audit, audit_run
from costmodel.comms.audit.report import write_audit
from costmodel.comms.logs.job import JobLog, read_logs
from costmodel.comms.logs.workload import job_study, price_job

__all__ = ["Audit", "JobLog", "audit_run", "job_study", "price_job", "read_logs", "write_audit"]
