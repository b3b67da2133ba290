"""A stack with some of its edges cut: its graph, its forward pass, and the model that it makes."""
