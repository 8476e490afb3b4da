"""Who talks to whom: servers, edges and clients. Transports and the clock are arguments."""
