"""Reading a config back from the objects of a model that a script trained."""
