"""The scikit-learn surface: parameters, validation, public methods and saving."""
