"""Imports a SQL Server Agent job, from msdb or from its script."""

from orchestrator.importer.agent.msdb import load_agent_job
from orchestrator.importer.agent.script import is_job_script, parse_job_script

__all__ = ["is_job_script", "load_agent_job", "parse_job_script"]
