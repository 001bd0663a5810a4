"""Requests and their arrival times, generated or read from files."""
