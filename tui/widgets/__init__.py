"""The dashboard's parts. Each draws a board and computes no metric."""
