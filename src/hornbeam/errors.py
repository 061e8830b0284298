"""What Hornbeam raises. Every message names its cause."""


class HornbeamError(ValueError):
    """The base of all errors about a user's input."""


class ParameterError(HornbeamError):
    """A parameter is unknown, out of range, or cannot be combined with another."""


class DataError(HornbeamError):
    """Features, labels, weights or a data file cannot be used as given."""


class ModelError(HornbeamError):
    """A model or its file is damaged, too new, or cannot be written in the format asked for."""
