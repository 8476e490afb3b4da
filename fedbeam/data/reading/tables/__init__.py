"""Tables: CSV and other text, Excel, Parquet and data frames. Only this package imports polars.

`sources` turns each of them into a `Table`, with the help of `header`. `roles` says what each
column is for, `cells` reads numbers and times, and `variables` makes arrays of the columns.
"""
