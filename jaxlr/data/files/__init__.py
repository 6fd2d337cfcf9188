"""From files as people save them to tidy tables."""
