"""What keeps one UE's data from its server: masks, floors and differential privacy."""
