"""Numbers and tables as text or Parquet. Nothing here knows a model."""
