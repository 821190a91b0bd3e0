"""JSON Schemas of machine and study files, for editors.

The keys come from the tables that the readers check against, so a new key is in the schema at once. Until it
is given a kind of value here, the schema lets it have any.
"""

from costmodel.schema.machine import machine_schema
from costmodel.schema.study import study_schema

__all__ = ["machine_schema", "study_schema"]
