//! Berth's durable, hash-chained log.
