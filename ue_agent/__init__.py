"""The process on a device: its data, its connection and its model."""
