"""The falsifier alone, on steps that people or models have labelled right or wrong."""
