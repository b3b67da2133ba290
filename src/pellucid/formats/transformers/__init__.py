"""The folders that Hugging Face Transformers saves, read and written without it."""
