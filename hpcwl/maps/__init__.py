"""Mass maps, their transforms and their planar patches."""
