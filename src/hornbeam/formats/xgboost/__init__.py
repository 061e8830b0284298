"""XGBoost's model file: one document, as JSON or as UBJSON."""
