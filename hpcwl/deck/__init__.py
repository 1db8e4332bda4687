"""Input decks: their options, loading and consistency checks."""
