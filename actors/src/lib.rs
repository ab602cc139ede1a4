//! Berth's model of pools and balancers, and the actors that run it.
