"""Everything that schedules, runs and measures; nothing that draws."""
