"""Many runs at once: their grid, their groups and the report that compares them."""
