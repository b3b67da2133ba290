"""Models that serve more than one study."""
