"""The process behind the dashboard, which keeps the load generator and its clock away from drawing."""
