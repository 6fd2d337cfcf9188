"""The eager boundary: training, prediction, evaluation and model files."""
