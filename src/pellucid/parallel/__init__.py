"""Work on several processes, here or on a cluster."""
