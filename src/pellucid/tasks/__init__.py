"""The token task: its slots and layout, its rule, its splits, and how it scores a model."""
