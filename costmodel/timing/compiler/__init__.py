"""From a schedule to the few paths that can be the longest. No number of a point is known here.

outline -> short form -> messages -> resources -> costs -> graph -> paths, and a correction for sharing
"""
