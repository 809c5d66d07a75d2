"""Reading and writing CSV, Parquet, Arrow and Excel files."""
