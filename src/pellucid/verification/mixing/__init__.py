"""The fastest exhaustive pass, for the few models and tasks whose first layer can be mixed."""
