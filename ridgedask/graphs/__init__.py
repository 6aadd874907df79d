"""All scheduling: passes over a source, in waves, on local threads or a cluster."""
