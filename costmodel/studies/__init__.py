"""Studies: reading one, and the axes of its grid."""

from costmodel.studies.reader import StudySource, load_study
from costmodel.studies.study import Study

__all__ = ["Study", "StudySource", "load_study"]
