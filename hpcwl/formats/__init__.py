"""Outside file formats. Readers normalise ordering, byte order, type, mask and sign."""
