"""What every other part builds on: tasks, taps, runs and errors."""
