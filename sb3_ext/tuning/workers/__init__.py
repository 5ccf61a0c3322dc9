"""The processes that claim trials from a study, train them, and record their scores."""
