"""The experiments of Khan, An and Dressler: FedTune under a cloud with four edges."""
