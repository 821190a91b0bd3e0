"""From a schedule to the few paths that can be the longest. No number of a point is known here.

steps -> messages -> resources -> costs -> graph -> paths
"""
