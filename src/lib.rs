//! Berth puts many Services behind few load balancers.
